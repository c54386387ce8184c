"""Drives a cluster's Slurm API with pyslurmutils and aind-slurm-rest. Usage: CLUSTER_URL"""

import datetime
import logging
import os
import sys
import time

import aind_slurm_rest as aind
from pyslurmutils.client.errors import RemoteHttpError
from pyslurmutils.client.rest.base import SlurmBaseRestClient

URL, TOKEN = sys.argv[1], os.environ["MUSTER_TOKEN"]


class Complaints(logging.Handler):
    """pyslurmutils logs what does not fit its models, drops it, and goes on."""

    def emit(self, record):
        assert "invalid response" not in record.getMessage(), record.getMessage()


logging.getLogger().addHandler(Complaints())


def until(probe):
    deadline = time.monotonic() + 120
    while not probe():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def use_pyslurmutils(**version):
    client = SlurmBaseRestClient(
        url=URL, user_name="admin", token=TOKEN, use_env_credentials=False, **version
    )
    assert client.server_has_api()[0]
    limits = {"time_limit": "00:10:00", "memory_per_node": "1G"}
    failing = client.submit_job("#!/bin/bash\nexit 3", limits, metadata={"a": "é\n"})
    sleeping = client.submit_job("#!/bin/bash\nsleep 600")
    assert client.wait_finished(failing, period=0.05, timeout=120) == "FAILED"
    job = client.get_job_properties(failing)
    assert (job.time_limit.number, job.memory_per_node.number) == (10, 1024), job
    assert job.comment == '{"a": "\\u00e9\\n"}', job
    if version:
        assert job.exit_code.number == 3 << 8, job
    else:
        assert job.exit_code.return_code.number == 3, job

    client.wait_states(sleeping, ("RUNNING",), period=0.05, timeout=120)
    assert {failing, sleeping} <= {it.job_id for it in client.get_all_job_properties()}
    tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    assert client.get_all_job_properties(update_time=tomorrow) == []
    client.cancel_job(sleeping)
    assert client.wait_finished(sleeping, period=0.05, timeout=120) == "CANCELLED"
    try:
        client.get_status(99999)
    except RemoteHttpError:
        return
    raise AssertionError("an unknown job was found")


def use_aind():
    settings = aind.Configuration(host=URL, api_key={"user": "admin", "token": TOKEN})
    api = aind.SlurmApi(aind.ApiClient(settings))
    job = aind.V0039JobDescMsg(
        name="aind", environment=["A=1"], current_working_directory="/tmp"
    )
    submission = aind.V0039JobSubmission(script="#!/bin/sh\nsleep 600", job=job)
    job_id = api.slurm_v0039_submit_job(submission).job_id

    def state():
        return api.slurm_v0039_get_job(str(job_id)).jobs[0].job_state

    until(lambda: state() == "RUNNING")
    assert job_id in [it.job_id for it in api.slurm_v0039_get_jobs().jobs]
    assert not api.slurm_v0039_cancel_job(str(job_id)).errors
    until(lambda: state() == "CANCELLED")


use_pyslurmutils(api_version="v0.0.39")
use_pyslurmutils()
use_aind()
print("done")
