"""Sends every field of a job's description to real Slurm, and checks every reply against
pyslurmutils' models and the server's own OpenAPI document.

Usage: CLUSTER_URL, of a cluster `c` with two nodes in `main` of 4 CPUs and 2 GPUs each.
"""

import os
import sys
import time

import jsonschema
import openapi_spec_validator
import requests
from pyslurmutils.client.rest.api import v0_0_39, v0_0_45

URL = sys.argv[1]
MODELS = {"v0.0.39": v0_0_39, "v0.0.45": v0_0_45}
session = requests.Session()
session.trust_env = False
session.headers["X-SLURM-USER-TOKEN"] = os.environ["MUSTER_TOKEN"]
document = session.get(f"{URL}/openapi/v3").json()
openapi_spec_validator.validate(document)
schemas = document["components"]["schemas"]
for version, module in MODELS.items():
    for ours, theirs in [("job_desc_msg", "JobDescMsg"), ("job_info", "JobInfo")]:
        names = set(getattr(module, theirs).model_fields)
        assert set(schemas[f"{version}_{ours}"]["properties"]) == names, (version, ours)


def leaves(value):
    inner = value.values() if isinstance(value, dict) else value
    if not isinstance(value, dict | list):
        return [value]
    return [leaf for item in inner for leaf in leaves(item)]


def call(method, path, body=None, version="v0.0.39"):
    reply = session.request(method, f"{URL}/slurm/{version}/{path}", json=body).json()
    verbs = {"POST": "Post", "GET": "Get", "DELETE": "Delete"}
    route = "JobSubmit" if method == "POST" else "JobJobid"
    model = getattr(MODELS[version], f"{verbs[method]}Response200Slurm{route}")
    parsed = model.model_validate({"content": reply}).content
    kept = parsed.model_dump(exclude_unset=True, by_alias=True)
    # slurmrestd sends these too, though its schema has neither.
    assert kept.get("jobs") == reply.get("jobs"), reply
    assert set(reply) - set(kept) <= {"result"}, reply
    name = {"POST": "submission_reply", "GET": "jobs_reply", "DELETE": "reply"}[method]
    jsonschema.validate(
        reply, document | {"$ref": f"#/components/schemas/{version}_{name}"}
    )
    marks = {65534, 65535, 32766, 4294967294, 4294967295, "(null)", "N/A"}
    assert not marks.intersection(leaves(reply.get("jobs", []))), reply
    return reply


def submit(version="v0.0.39", **fields):
    job = {"script": "#!/bin/sh\ntrue", "environment": ["A=1"], "hold": True} | fields
    return call("POST", "job/submit", {"job": job}, version)


def number(value):
    return {"set": True, "infinite": False, "number": value}


def same(**fields):
    return fields, fields


def counted(field, value, shown=None, **beside):
    return {field: value} | beside, {shown or field: number(value)}


def gpus(field, value, **beside):
    return {field: value} | beside, {field: value}


GPU, LATER = {"tres_per_job": "gres:gpu:1"}, 4_000_000_000
blocker = submit()["job_id"]
# What is sent, and what is then read back.
SHOWN = [
    same(account="a", comment="c", name="n", network="x", nice=5, partition="main"),
    same(contiguous=True, hold=True, requeue=False, current_working_directory="/a b"),
    same(standard_input="/i", standard_output="/o", standard_error="/e", prefer="n"),
    same(mail_user="a@b", mail_type=["BEGIN", "TIME=90%"], profile=["ENERGY", "TASK"]),
    same(time_limit=number(1500), time_minimum=number(5), deadline=LATER),
    same(memory_per_node=number(1536), shared=["user"], wckey="w"),
    same(memory_per_cpu=number(7), exclusive=["true"]),
    same(flags=["KILL_INVALID_DEPENDENCY", "SPREAD_JOB"]),
    ({"array": "1-9:2%2"}, {"array_max_tasks": number(2)}),
    ({"argv": ["/a/b.sh"]}, {"name": "b.sh"}),
    ({"begin_time": LATER, "hold": False}, {"eligible_time": LATER}),
    (
        {"constraints": "n", "batch_features": "n"},
        {"features": "n", "batch_features": "n"},
    ),
    ({"dependency": f"afterok:{blocker}"}, {"flags": ["DEPENDENT"]}),
    ({"excluded_nodes": ["c-n-0"]}, {"excluded_nodes": "c-n-0"}),
    ({"required_nodes": ["c-n-0", "c-n-1"]}, {"required_nodes": "c-n-[0-1]"}),
    ({"nodes": "2"}, {"node_count": number(2)}),
    ({"minimum_nodes": 1, "maximum_nodes": 2}, {"max_nodes": number(2)}),
    (
        {"user_id": "admin", "group_id": "50000"},
        {"user_name": "admin", "group_id": 50000},
    ),
    ({"priority": number(0), "hold": None}, {"hold": True}),
    (
        {"required_switches": number(1), "wait_for_switch": 90},
        {"minimum_switches": 1, "maximum_switch_wait_time": 90},
    ),
    ({"oversubscribe": True}, {"shared": ["oversubscribe"]}),
    ({"cpu_frequency": "1000000"}, {"cpu_frequency_maximum": number(1000000)}),
    counted("cpus_per_task", 2),
    counted("delay_boot", 90),
    counted("tasks", 3),
    counted("tasks_per_node", 2),
    counted("tasks_per_core", 2),
    counted("tasks_per_socket", 1),
    counted("sockets_per_node", 2),
    counted("threads_per_core", 1),
    counted("minimum_cpus", 3, "cpus"),
    counted("minimum_cpus_per_node", 2),
    counted("ntasks_per_tres", 2, "tasks_per_tres", **GPU),
    gpus("tres_per_job", "gres:gpu:2"),
    gpus("tres_per_node", "gres:gpu:h100:1"),
    gpus("tres_per_socket", "gres:gpu:1", sockets_per_node=1),
    gpus("tres_per_task", "gres:gpu:1", tasks=1),
    gpus("cpus_per_tres", "gres:gpu:2", **GPU),
    gpus("memory_per_tres", "gres:gpu:100", **GPU),
    gpus("tres_bind", "gpu:closest", **GPU),
    counted("temporary_disk_per_node", 9, "minimum_tmp_disk_per_node"),
    gpus("tres_freq", "gpu:high", **GPU),
]
# Slurm itself refuses these here, which shows that they reach it.
REFUSED = {
    "licenses": ("absent", 2048),
    "reservation": ("absent", 2053),
}
# No command shows these in a job, so sbatch's own account is read.
UNSEEN = {
    "account_gather_frequency": "task=7",
    "distribution": "plane",
    "distribution_plane_size": 2,
    "environment": ["SBATCH_DEBUG=1"],
    "kill_on_node_fail": False,
    "kill_warning_delay": number(30),
    "kill_warning_flags": ["BATCH_JOB"],
    "kill_warning_signal": "USR1",
    "open_mode": ["APPEND"],
    "overcommit": True,
    "script": "#!/bin/sh\ntrue",
    "wait_all_nodes": True,
}
TOLD = [
    "task=7",
    "plane=2",
    "no-kill",
    "B:USR1@30",
    "open-mode",
    "overcommit",
    "wait-all",
]

problems, covered = [], set(REFUSED) | set(UNSEEN)
for sent, expected in SHOWN:
    reply = submit(**sent)
    assert not reply["errors"], (sent, reply)
    job = call("GET", f"job/{reply['job_id']}")["jobs"][0]
    problems += [(sent, key, job[key]) for key in expected if job[key] != expected[key]]
    call("GET", f"job/{reply['job_id']}", version="v0.0.45")
    covered |= set(sent)
for field, (value, error) in REFUSED.items():
    reply = submit(**{field: value})
    if [it["error_number"] for it in reply["errors"]] != [error]:
        problems.append((field, reply))
said = submit(**UNSEEN)["job_submit_user_msg"]
problems += [(word, said) for word in TOLD if word not in said]

SAMPLES = {
    "string": "x",
    "integer": 1,
    "boolean": True,
    "array": ["X"],
    "object": {"a": 1},
}
for field, schema in schemas["v0.0.39_job_desc_msg"]["properties"].items():
    if field not in covered:
        reply = submit(**{field: SAMPLES[schema["type"]]})
        sources = [it["source"] for it in reply["errors"] + reply["warnings"]]
        if field == "extra" and reply["meta"]["Slurm"]["version"]["major"] >= 23:
            assert call("GET", f"job/{reply['job_id']}")["jobs"][0]["extra"] == "x"
        elif f"#/job/{field}/" not in sources:
            problems.append((field, reply))
assert not problems, "\n".join(map(str, problems))

running = submit(
    "v0.0.45",
    hold=False,
    nodes="2",
    script="#!/bin/sh\nsleep 600",
    tres_per_node="gres/gpu:1",
)["job_id"]
while (job := call("GET", f"job/{running}")["jobs"][0])["job_state"] == "PENDING":
    time.sleep(0.05)
assert [it["nodename"] for it in job["job_resources"]["allocated_nodes"]] == [
    "c-n-0",
    "c-n-1",
]
assert job["gres_detail"] == ["gpu:h100:1(IDX:0)"] * 2, job
for version in MODELS:
    assert len(call("GET", "jobs", version=version)["jobs"]) > len(SHOWN)
    assert call("GET", "job/99999", version=version)["errors"]
    assert submit(version, partition="absent")["errors"]
    assert not call("DELETE", f"job/{running}", version=version)["errors"]
print("done")
