"""A small workflow in submitit, which follows its jobs with sacct."""

import operator
import time

import submitit

executor = submitit.SlurmExecutor(folder="logs")
executor.update_parameters(partition="main", time=5, mem="100M")
products = executor.map_array(operator.mul, [1, 2, 3], [4, 5, 6])
total = executor.submit(sum, [job.result() for job in products])
assert total.result() == 32

deadline = time.monotonic() + 120
while (states := {job.get_info("force").get("State") for job in products}) != {
    "COMPLETED"
}:
    assert time.monotonic() < deadline, states
    time.sleep(0.2)
print("done")
