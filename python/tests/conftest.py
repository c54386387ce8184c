"""These tests need the wheel installed, which `scripts/check-package` does."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]


@pytest.fixture
def muster(tmp_path, monkeypatch):
    """Runs `muster` with a data folder that this test's other processes use too."""
    monkeypatch.setenv("MUSTER_DATA_DIR", str(tmp_path / "data"))

    def run(*args):
        command = [Path(sys.prefix, "bin/muster"), *args]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)

    yield run
    run("down", "--yes", "--purge")
