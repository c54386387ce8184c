"""The pytest plugin: its options, and the `slurm_cluster` and `slurm_release` fixtures."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

import pytest

from muster_slurm.cluster import SlurmCluster
from muster_slurm.lifecycle import LifecycleError, temporary_cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    # The names begin with `muster`, so that they cannot clash with a project's own `--slurm`.
    group = parser.getgroup("muster", "Slurm clusters by Muster")
    group.addoption(
        "--muster-slurm",
        action="append",
        metavar="RELEASE",
        help="Run the tests that use `slurm_cluster` on this Slurm release; repeatable",
    )
    group.addoption(
        "--muster-up",
        action="append",
        metavar="FLAGS",
        help="Flags for `muster up`, as in --muster-up='--nodes 4'; repeatable",
    )
    parser.addini("muster_slurm", "The default for --muster-slurm", type="args")
    parser.addini("muster_up", "The default for --muster-up", type="args")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "slurm_release" not in metafunc.fixturenames or _names_own_releases(metafunc):
        return
    config = metafunc.config
    if releases := config.getoption("muster_slurm") or config.getini("muster_slurm"):
        metafunc.parametrize(
            "slurm_release",
            list(dict.fromkeys(releases)),
            ids=lambda release: f"slurm-{release}",
            indirect=True,
        )


@pytest.fixture(scope="session")
def slurm_release(request: pytest.FixtureRequest) -> str | None:
    """The Slurm release that was asked for, such as "26.05", or `None` if Muster chooses."""
    return getattr(request, "param", None)


@pytest.fixture(scope="session")
def slurm_cluster(
    pytestconfig: pytest.Config,
    tmp_path_factory: pytest.TempPathFactory,
    slurm_release: str | None,
) -> Iterator[SlurmCluster]:
    """A Slurm cluster whose nodes see the rootdir, `tmp_path` and pytest's virtualenv."""
    folders = [pytestconfig.rootpath, tmp_path_factory.getbasetemp()]
    flags = [f"--mount={folder}" for folder in folders]
    if slurm_release:
        flags.append(f"--slurm={slurm_release}")
    if given := pytestconfig.getoption("muster_up"):
        flags += [word for text in given for word in shlex.split(text)]
    else:
        flags += pytestconfig.getini("muster_up")
    try:
        with temporary_cluster(flags) as cluster:
            yield cluster
    except LifecycleError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _names_own_releases(metafunc: pytest.Metafunc) -> bool:
    """Whether the test parametrizes `slurm_release` itself. pytest allows that only once."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if isinstance(names, str):
            names = [name.strip() for name in names.split(",")]
        if "slurm_release" in names:
            return True
    return False
