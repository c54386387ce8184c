"""Runs commands in a cluster, through the `muster` program."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_READ_BY_MUSTER = ("CONDA_", "HOME", "LD_", "MUSTER_", "PATH", "VIRTUAL_ENV", "XDG_")


class CommandError(subprocess.CalledProcessError):
    """A `CalledProcessError` whose message includes the command's standard error."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.stderr}".rstrip()


@dataclass(frozen=True)
class SlurmCluster:
    """A running cluster."""

    name: str
    """The cluster's id, as `muster` commands take it."""

    program: str
    """The path of the `muster` program."""

    # Left out of `repr`, which pytest prints, because it may hold tokens.
    environment: Mapping[str, str] = field(repr=False)
    """The environment in which `muster` finds this cluster's server."""

    def run(
        self,
        args: str | Sequence[str | os.PathLike[str]],
        *,
        check: bool = False,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command on a login node, and captures its output as text.

        The command starts in the current folder, with pytest's virtualenv. A string is read by
        `sh`. `env` adds to the node's environment. The other arguments are as in `subprocess.run`.
        """
        words = ["sh", "-c", args] if isinstance(args, str) else args
        # Values stay off the command line, where other users could read them. The exceptions
        # are the variables that would change what `muster` itself does.
        environment, variables = dict(self.environment), []
        for name, value in (env or {}).items():
            if name.startswith(_READ_BY_MUSTER):
                variables.append(f"--env={name}={value}")
            else:
                variables.append(f"--env={name}")
                environment[name] = value
        with subprocess.Popen(
            [self.program, "exec", self.name, "--here", *variables, "--", *words],
            cwd=cwd,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except subprocess.TimeoutExpired as expired:
                # `muster exec` forwards SIGTERM, which lets `srun` cancel its job. It then exits
                # within ten seconds.
                process.terminate()
                stdout, stderr = process.communicate()
                raise subprocess.TimeoutExpired(
                    args, expired.timeout, stdout, stderr
                ) from None
            except BaseException:
                process.terminate()
                raise
        if check and process.returncode:
            raise CommandError(process.returncode, args, stdout, stderr)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def muster(self, *args: str) -> str:
        """Runs a `muster` command against this cluster's server, and returns its output.

        Raises `CommandError` if the command fails.
        """
        done = subprocess.run(
            [self.program, *args],
            check=False,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise CommandError(done.returncode, done.args, done.stdout, done.stderr)
        return done.stdout
