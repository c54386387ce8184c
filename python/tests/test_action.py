"""Runs the steps of `action.yml` as GitHub's runner does, apart from those that use other actions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]
ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())
WHEEL = os.environ["MUSTER_TEST_WHEEL"]


class Job:
    """One job's folders and environment."""

    def __init__(self, folder):
        self.workspace, self.temp = folder / "work space", folder / "temp"
        self.workspace.mkdir()
        self.temp.mkdir()
        self.values = {"github.workspace": str(self.workspace)}
        # Like a runner, this has a Python with pip, and no `muster`.
        python = self.temp / "python3"
        python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        python.chmod(0o755)
        self.path = [str(self.temp), "/usr/bin", "/bin"]

    def expand(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda it: self.values[it[1]], text)

    def use_action(self, cached=None, **inputs):
        """Returns the action's outputs. The cache's step restores the file `cached`."""
        assert inputs.keys() <= ACTION["inputs"].keys()
        for name, declared in ACTION["inputs"].items():
            default = self.expand(declared["default"])
            self.values[f"inputs.{name}"] = inputs.get(name, default)
        for step in ACTION["runs"]["steps"]:
            if "run" in step:
                self.run_step(step)
            elif cached:
                folder = Path(self.expand(step["with"]["path"]))
                folder.mkdir()
                shutil.copy(cached, folder)
        outputs = ACTION["outputs"].items()
        return {name: self.expand(output["value"]) for name, output in outputs}

    def run_step(self, step):
        """Returns what the step printed."""
        outputs, paths = self.temp / "outputs", self.temp / "paths"
        outputs.write_text("")
        paths.write_text("")
        env = {name: self.expand(text) for name, text in step.get("env", {}).items()}
        env |= {
            "GITHUB_ACTION_PATH": str(CHECKOUT),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_PATH": str(paths),
            "PATH": os.pathsep.join(self.path),
            "PWD": str(self.workspace),
            "RUNNER_TEMP": str(self.temp),
        }
        printed = subprocess.check_output(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            text=True,
        )
        self.path[:0] = paths.read_text().splitlines()
        for line in outputs.read_text().splitlines():
            name, value = line.split("=", 1)
            self.values[f"steps.{step['id']}.outputs.{name}"] = value
        return printed


@pytest.fixture
def job(tmp_path, muster):
    return Job(tmp_path)


def test_no_expression_is_interpolated_into_a_script():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    assert scripts
    assert [script for script in scripts if "${{" in script] == []


def test_the_action_makes_a_cluster_from_a_wheel(job):
    (job.workspace / "file").write_text("seen\n")
    outputs = job.use_action(
        wheel=WHEEL, nodes="3", args="--cpus 4\n--set 'Licenses=tool:2'"
    )
    assert Path(outputs["wheel"]).read_bytes() == Path(WHEEL).read_bytes()
    step = "muster exec ci --here -- srun -N3 -c4 -L tool cat file"
    assert job.run_step({"run": step}) == "seen\n" * 3


def test_a_cached_build_is_used_and_inputs_are_not_expanded(job, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        job.use_action(cached=WHEEL, slurm="$(echo 26.05)")
    assert "$(echo 26.05)" in capfd.readouterr().err
