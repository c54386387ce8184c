"""Creates a temporary cluster, and removes it even if this process is killed."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from muster_slurm.cluster import SlurmCluster

# A shell runs one of these with `muster` as $0 and the cluster's name as $1.
REMOVE_SERVER = '"$0" down --yes --purge && rm -rf -- "$MUSTER_DATA_DIR"'
REMOVE_CLUSTER = '"$0" cluster delete "$1" --yes'

# A private server must not use another server's database, or `down` would delete its clusters.
OTHER_SERVERS_SETTINGS = ("MUSTER_SERVER", "MUSTER_TOKEN", "MUSTER_DATABASE")


class LifecycleError(Exception):
    """A cluster could not be created or removed. The message quotes `muster`."""


@contextmanager
def temporary_cluster(up_args: Sequence[str]) -> Iterator[SlurmCluster]:
    """Creates a cluster on the server that `MUSTER_SERVER` names, or else on a private one."""
    program, environment = find_program(), activated_environment()
    removal = REMOVE_CLUSTER
    if not environment.get("MUSTER_SERVER"):
        removal = REMOVE_SERVER
        for setting in OTHER_SERVERS_SETTINGS:
            environment.pop(setting, None)
        # /tmp is often in memory, and the data folder holds the nodes' disks.
        environment["MUSTER_DATA_DIR"] = tempfile.mkdtemp(
            prefix="muster-pytest-", dir=environment.get("TMPDIR") or "/var/tmp"
        )
    cluster = SlurmCluster(f"pytest-{secrets.token_hex(4)}", program, environment)

    # The remover waits for a line on its input. If this process dies, the input ends instead.
    # It prints only once it has finished, since by then nothing may be reading its output.
    script = f'read -r _; said=$({{ {removal}; }} 2>&1) || {{ echo "$said"; exit 1; }}'
    remover = subprocess.Popen(
        ["sh", "-c", script, program, cluster.name],
        cwd="/",
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert remover.stdin
    is_created = False
    try:
        up = subprocess.run(
            [program, "up", cluster.name, *up_args],
            check=False,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            # If this process dies now, the remover's input stays open until `up` has ended.
            pass_fds=[remover.stdin.fileno()],
        )
        if up.returncode:
            raise LifecycleError(f"`muster up` failed:\n{up.stderr}")
        is_created = True
        yield cluster
    finally:
        said, _ = remover.communicate("\n")
        # After a failed create there may be nothing to remove, and that failure matters more.
        if remover.returncode and is_created:
            raise LifecycleError(f"cannot remove cluster `{cluster.name}`:\n{said}")


def find_program() -> str:
    """The `muster` that was installed with this package, or else the one on `PATH`."""
    try:
        files = metadata.files("muster-slurm") or []
    except metadata.PackageNotFoundError:
        files = []
    installed = [str(file.locate()) for file in files if file.name == "muster"]
    for candidate in [*installed, "muster"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise LifecycleError("cannot find the `muster` program; reinstall `muster-slurm`")


def activated_environment() -> dict[str, str]:
    """This process's environment, with its own Python as the active one.

    `muster up` mounts the active virtualenv or conda environment, and `exec --here` uses it.
    """
    environment, prefix = dict(os.environ), Path(sys.prefix)
    environment.pop("VIRTUAL_ENV", None)
    environment.pop("CONDA_PREFIX", None)
    if (prefix / "conda-meta").is_dir():
        environment["CONDA_PREFIX"] = sys.prefix
    # Nodes have the system's Python already. One from pyenv is treated as a virtualenv.
    elif sys.prefix != sys.base_prefix or not prefix.is_relative_to("/usr"):
        environment["VIRTUAL_ENV"] = sys.prefix
    return environment
