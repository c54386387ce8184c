"""Sends the same requests to Muster and to the cluster's own slurmrestd, and compares the replies.

Usage: CLUSTER_URL MUSTER VERSION..., of a cluster `c`. MUSTER is the command line.
"""

import json
import os
import subprocess
import sys
import time

import jsonschema
import requests

URL, MUSTER, *VERSIONS = sys.argv[1:]
session = requests.Session()
session.trust_env = False
session.headers["X-SLURM-USER-TOKEN"] = os.environ["MUSTER_TOKEN"]

# docs/reference/job-fields.md says how these differ.
DIFFERENT = {
    "flags",
    "job_resources",
    "max_cpus",
    "max_nodes",
    "oversubscribe",
    "show_flags",
    "standard_error",
    "stderr_expanded",
    "step_id",
    "submit_line",
    "thread_spec",
}


def slurmrestd(version, *options, request=""):
    script = 'cat | slurmrestd -a rest_auth/local -s slurmctld -d "$@"'
    command = [MUSTER, "exec", "c", "--", "sh", "-c", script, "sh", version, *options]
    security = "SLURMRESTD_SECURITY=disable_unshare_files,disable_unshare_sysv"
    command[3:3] = ["--env", security]
    done = subprocess.run(
        command, input=request.encode(), capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def theirs(version, method, route, body=None):
    text = "" if body is None else json.dumps(body)
    head = [
        f"{method} /slurm/{version}/{route} HTTP/1.1",
        "Connection: Close",
        "Content-Type: application/json",
        f"Content-Length: {len(text)}",
    ]
    reply = slurmrestd(version, request="\r\n".join([*head, "", text]))
    # It writes one more header after the body.
    return json.JSONDecoder().raw_decode(reply.split("\r\n\r\n", 1)[1])[0]


def ours(version, method, route, body=None):
    return session.request(method, f"{URL}/slurm/{version}/{route}", json=body).json()


def without_slashes(schema):
    """Slurm lists required fields of nested objects as `nodes/count`, which no reply has."""
    if isinstance(schema, list):
        return [without_slashes(it) for it in schema if "/" not in str(it)[:40]]
    if isinstance(schema, dict):
        return {key: without_slashes(it) for key, it in schema.items()}
    return schema


def compare(version):
    document = json.loads(slurmrestd(version, "--generate-openapi-spec"))
    paths = {path.rstrip("/"): it for path, it in document["paths"].items()}

    def schema_of(method, route):
        operation = paths[f"/slurm/{version}/{route}"][method.lower()]
        content = operation["responses"]["200"]["content"]["application/json"]
        return without_slashes(
            content["schema"] | {"components": document["components"]}
        )

    def both(method, route, job="", body=None, fits_schema=True):
        path = route.replace("{job_id}", str(job))
        mine, real = (it(version, method, path, body) for it in (ours, theirs))
        assert not mine["errors"] and not real["errors"], (mine, real)
        assert set(mine) == set(real), (version, route, set(mine) ^ set(real))
        if fits_schema:
            jsonschema.validate(mine, schema_of(method, route))
        return mine, real

    mine, real = both("GET", "ping")
    assert set(mine["pings"][0]) == set(real["pings"][0]), (mine, real)
    job = {
        "name": "twin",
        "script": "#!/bin/sh\nsleep 600",
        "environment": ["PATH=/usr/bin"],
        "current_working_directory": "/tmp",
        "standard_output": "/dev/null",
        "time_limit": {"set": True, "number": 10},
        "comment": "a b",
    }
    ids = [it["job_id"] for it in both("POST", "job/submit", body={"job": job})]
    both("POST", "job/{job_id}", ids[0], {"comment": "changed"})
    deadline = time.monotonic() + 120
    while ours(version, "GET", f"job/{ids[0]}")["jobs"][0]["job_state"] != ["RUNNING"]:
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)

    before = theirs(version, "GET", f"job/{ids[0]}")["jobs"][0]
    mine, real = (it["jobs"][0] for it in both("GET", "job/{job_id}", ids[0]))
    assert set(mine) == set(real), (version, set(mine) ^ set(real))
    unlike = {
        it: (mine[it], real[it])
        for it in mine
        if mine[it] not in (before[it], real[it])
    }
    assert set(unlike) <= DIFFERENT, {it: unlike[it] for it in set(unlike) - DIFFERENT}
    # Slurm's schema for this route is that of `jobs`, which its own reply does not fit.
    mine, real = both("GET", f"jobs/state?job_id={ids[0]}", fits_schema=False)
    assert mine["jobs"] == real["jobs"], (mine, real)
    real = theirs(version, "DELETE", f"job/{ids[1]}")
    assert set(ours(version, "DELETE", f"job/{ids[0]}")) == set(real), real


for name in VERSIONS:
    compare(name)
print("done")
