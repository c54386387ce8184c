"""A user's tests. `test_plugin.py` runs them on Slurm 26.05, with three nodes of four CPUs."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_the_cluster_has_the_release_and_the_flags(slurm_cluster, slurm_release):
    assert slurm_release == "26.05"
    assert " 26.05." in slurm_cluster.run(["sinfo", "--version"]).stdout
    assert slurm_cluster.run("sinfo -h -p batch -o '%D %c'").stdout == "3 4\n"


def test_jobs_have_the_virtualenv(slurm_cluster):
    code = "import sys, muster_slurm; print(sys.prefix)"
    done = slurm_cluster.run(["srun", "-N2", "python", "-c", code], check=True)
    assert done.stdout.splitlines() == [sys.prefix] * 2


def test_jobs_start_in_the_current_folder(slurm_cluster):
    Path("given").write_text("from the host")
    assert slurm_cluster.run("srun cat given").stdout == "from the host"


def test_jobs_write_to_tmp_path(slurm_cluster, tmp_path):
    job = ["srun", "sh", "-c", "hostname >written"]
    slurm_cluster.run(job, cwd=tmp_path, check=True)
    written = (tmp_path / "written").read_text()
    assert written.startswith(f"{slurm_cluster.name}-compute-")


def test_streams_variables_and_the_exit_code_pass_through(slurm_cluster):
    done = slurm_cluster.run(
        'cat; echo "$GIVEN" >&2; exit 3', input="in", env={"GIVEN": "a=b c"}
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, "in", "a=b c\n")


def test_a_checked_failure_quotes_standard_error(slurm_cluster):
    with pytest.raises(subprocess.CalledProcessError, match="invalid partition"):
        slurm_cluster.run(["sbatch", "-p", "none", "--wrap", "true"], check=True)


def test_a_timeout_ends_the_command(slurm_cluster):
    with pytest.raises(subprocess.TimeoutExpired):
        slurm_cluster.run(["sleep", "600"], timeout=0.5)
    assert "sleep" not in slurm_cluster.run("cat /proc/[0-9]*/comm").stdout.split()


def test_muster_commands_reach_the_server(slurm_cluster):
    nodes = slurm_cluster.muster("node", "list", slurm_cluster.name)
    assert f"{slurm_cluster.name}-compute-2" in nodes
