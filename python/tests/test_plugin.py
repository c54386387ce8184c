"""Each test writes a small project, and runs pytest on it in another process."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which the plugin makes its data folders."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def leftovers(scratch):
    """The data folders in `scratch`, and the processes and mounts that name one."""
    found = list(scratch.glob("muster-pytest-*"))
    name = bytes(scratch / "muster-pytest-")
    for file in [*Path("/proc").glob("[0-9]*/cmdline"), Path("/proc/self/mounts")]:
        try:
            if name in file.read_bytes():
                found.append(file)
        except OSError:
            continue
    return found


def test_a_session_runs_commands_on_the_release_it_names(
    pytester, scratch, monkeypatch
):
    # A private server would fail to start on this database.
    monkeypatch.setenv("MUSTER_DATABASE", f"sqlite://{scratch}/missing/other.db")
    pytester.makeini("[pytest]\nmuster_up = --nodes 3 --cpus 4")
    pytester.makepyfile(Path(__file__).with_name("using_the_fixture.py").read_text())
    result = pytester.runpytest_subprocess("--muster-slurm=26.05")
    result.assert_outcomes(passed=8)
    assert leftovers(scratch) == []


@pytest.mark.parametrize(
    ("options", "releases"),
    [
        ([], ["22.05", "24.11"]),
        (["--muster-slurm=26.05", "--muster-slurm=24.11"], ["26.05", "24.11"]),
    ],
)
def test_releases_parametrize_only_the_fixtures_users(pytester, options, releases):
    pytester.makeini("[pytest]\nmuster_slurm = 22.05 24.11")
    pytester.makepyfile(
        test_it="""
        import pytest

        def test_first(slurm_cluster): ...
        def test_second(slurm_cluster): ...
        def test_plain(): ...

        @pytest.mark.parametrize("slurm_release", ["own"], indirect=True)
        def test_own(slurm_cluster): ...
        """
    )
    result = pytester.runpytest_inprocess("--collect-only", "--quiet", *options)
    names = [line.split("::")[1] for line in result.outlines if "::" in line]
    # One release's tests run together, so that each cluster is made once.
    assert [name for name in names if "slurm-" in name] == [
        f"test_{test}[slurm-{release}]"
        for release in releases
        for test in ["first", "second"]
    ]
    assert {name for name in names if "slurm-" not in name} == {
        "test_plain",
        "test_own[own]",
    }


def test_a_project_without_the_fixture_is_left_alone(pytester, scratch):
    pytester.makeconftest(
        "def pytest_addoption(parser): parser.addoption('--slurm', action='store_true')"
    )
    pytester.makepyfile(
        f"""
        import os

        def test_nothing_was_made():
            assert os.listdir({str(scratch)!r}) == []
        """
    )
    result = pytester.runpytest_inprocess("--slurm", "--muster-slurm=unknown")
    result.assert_outcomes(passed=1, warnings=0)


def test_a_failed_create_is_quoted_and_leaves_nothing(pytester, scratch):
    pytester.makeini("[pytest]\nmuster_up = --replaced-by-the-option")
    pytester.makepyfile("def test_it(slurm_cluster): ...")
    result = pytester.runpytest_subprocess("--muster-up=--label 'muster-no such=1'")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*`muster up` failed:", "*muster-no such*"])
    assert leftovers(scratch) == []


def test_a_killed_session_leaves_nothing(pytester, scratch):
    pytester.makepyfile(
        f"""
        import glob, os, signal

        def test_it(slurm_cluster):
            assert glob.glob("{scratch}/muster-pytest-*/muster.db")
            os.killpg(0, signal.SIGKILL)
        """
    )
    command = [sys.executable, "-m", "pytest", "--basetemp=tmp"]
    killed = subprocess.run(command, check=False, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL
    deadline = time.monotonic() + 120
    while leftovers(scratch) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert leftovers(scratch) == []


def test_a_named_server_keeps_its_other_clusters(
    pytester, muster, tmp_path, monkeypatch
):
    muster("up", "other", "--nodes=1")
    url = (tmp_path / "data/server.url").read_text().strip()
    monkeypatch.setenv("MUSTER_SERVER", url)
    pytester.makepyfile(
        """
        def test_it(slurm_cluster):
            listed = slurm_cluster.muster("cluster", "list")
            assert "other" in listed and slurm_cluster.name in listed
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    listed = muster("cluster", "list")
    assert "other" in listed
    assert "pytest-" not in listed
