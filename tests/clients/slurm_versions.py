"""Drives jobs with the clients of v0.0.40 to v0.0.45 that others wrote.

Usage: CLUSTER_URL NEWEST, of a cluster with accounting. NEWEST is the last version of its slurmrestd.
"""

import asyncio
import importlib
import inspect
import os
import sys
import time
import typing

import slurm_requests

URL, NEWEST, TOKEN = sys.argv[1], sys.argv[2], os.environ["MUSTER_TOKEN"]
SCRIPT = "#!/bin/sh\nsleep 600"


async def result(call):
    return await call if inspect.isawaitable(call) else call


async def until(probe):
    deadline = time.monotonic() + 120
    while not await probe():
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.05)


async def use_generated(package, prefix):
    """These were generated from Slurm's schemas, and refuse a reply that does not fit."""
    module = importlib.import_module(package)
    keys = {"user": "admin", "token": TOKEN}
    client = module.ApiClient(module.Configuration(host=URL, api_key=keys))
    api = module.SlurmApi(client)

    async def call(name, *arguments):
        return await result(getattr(api, prefix + name)(*arguments))

    def message(method, fields):
        function = inspect.unwrap(getattr(api, prefix + method))
        parameter = list(inspect.signature(function).parameters.values())
        kind = next(
            it for it in parameter if it.name not in ("self", "job_id")
        ).annotation
        while typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        return kind.from_dict(fields)

    async def is_in(state):
        return state in (await call("get_job", job_id)).jobs[0].job_state

    assert (await call("get_ping")).pings[0].hostname == "c-controller"
    job = {"script": SCRIPT, "environment": ["A=1"], "hold": True}
    submitted = await call("post_job_submit", message("post_job_submit", {"job": job}))
    job_id = str(submitted.job_id)
    assert await is_in("PENDING")
    await call(
        "post_job", job_id, message("post_job", {"hold": False, "name": package})
    )
    await until(lambda: is_in("RUNNING"))
    listed = {str(it.job_id): it.name for it in (await call("get_jobs")).jobs}
    assert listed[job_id] == package, listed
    assert not (await call("delete_job", job_id)).errors
    await until(lambda: is_in("CANCELLED"))
    if hasattr(client, "close"):
        await result(client.close())


async def use_slurm_requests():
    """It reads jobs from `slurmdb`, which only the cluster's own versions have."""
    slurm_requests.init_defaults(
        url=URL,
        api_version="v0.0.42",
        user_name="admin",
        user_token=TOKEN,
        environment=["A=1"],
    )
    assert "statistics" in await slurm_requests.diagnose(api_version=NEWEST)
    job_id, _ = await slurm_requests.job_submit(
        name="requests", working_directory="/tmp", script=SCRIPT, partition="main"
    )

    async def is_in(state):
        reply = await slurm_requests.job_status(job_id, api_version=NEWEST) or {}
        return any(state in job["state"]["current"] for job in reply.get("jobs", []))

    await until(lambda: is_in("RUNNING"))
    # That is a `GET` with a body, which Slurm 22.05 refuses.
    if NEWEST != "v0.0.38":
        assert "requests" in await slurm_requests.jobs_list_names(api_version=NEWEST)
    await slurm_requests.job_cancel(job_id)
    await until(lambda: is_in("CANCELLED"))


async def main():
    for package, versions in [
        ("slurmrestapi", [41, 42, 43, 44]),
        ("slurmrestpy", [40, 41, 42]),
        ("aind_slurm_rest_v2", [40, 41]),
    ]:
        for version in versions:
            await use_generated(package, f"slurm_v00{version}_")
    for version in [40, 41, 42]:
        await use_generated(f"slurpy.v00{version}", "")
    await use_slurm_requests()
    print("done")


asyncio.run(main())
