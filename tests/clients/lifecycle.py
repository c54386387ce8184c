"""Drives a server with Google's own client: VERSION TRANSPORT ADDRESS, and a spec on stdin."""

import importlib
import os
import sys

import grpc
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.oauth2.credentials import Credentials

version = sys.argv[1]
director = importlib.import_module(f"google.cloud.hypercomputecluster_{version}")
PARENT = "projects/default/locations/lab"


def connect(transport, address, token):
    if transport == "rest":
        return director.HypercomputeClusterClient(
            transport="rest",
            credentials=Credentials(token),
            client_options={"api_endpoint": f"http://{address}"},
        )
    credentials = grpc.composite_channel_credentials(
        grpc.local_channel_credentials(), grpc.access_token_call_credentials(token)
    )
    transport_class = director.HypercomputeClusterClient.get_transport_class("grpc")
    return director.HypercomputeClusterClient(
        transport=transport_class(
            channel=grpc.secure_channel(address, credentials),
            host=address,
            credentials=AnonymousCredentials(),
        )
    )


def refusal(call, **arguments):
    try:
        call(**arguments)
    except exceptions.GoogleAPICallError as error:
        return error
    raise AssertionError("the call was accepted")


client = connect(sys.argv[2], sys.argv[3], os.environ["MUSTER_TOKEN"])
spec = director.Cluster.from_json(sys.stdin.read())

operation = client.create_cluster(parent=PARENT, cluster_id="c", cluster=spec)
cluster = operation.result(timeout=120)
assert cluster.name == f"{PARENT}/clusters/c" and not cluster.reconciling
assert cluster.compute_resources == spec.compute_resources
assert operation.metadata.api_version == version
if version == "v1":
    steps = operation.metadata.progress.steps
    assert {step.state for step in steps} == {director.OperationStep.State.DONE}
    assert steps[0].create_network.network == "projects/default/global/networks/c"

assert client.get_cluster(name=cluster.name) == cluster
assert list(client.list_clusters(parent=PARENT)) == [cluster]
listed = client.list_operations({"name": PARENT}).operations
assert [each.name for each in listed] == [operation.operation.name]
locations = client.list_locations({"name": "projects/default"}).locations
assert "lab" in [each.location_id for each in locations]
assert client.get_location({"name": PARENT}).location_id == "lab"

wanted = director.Cluster(cluster)
wanted.labels["my_key"] = "set"
wanted.description = "outside the mask"
wanted.orchestrator.slurm.node_sets[0].static_node_count = 3
paths = ["labels.my_key", "orchestrator.slurm.node_sets"]
update = client.update_cluster(cluster=wanted, update_mask={"paths": paths})
updated = update.result(timeout=120)
assert updated.labels == {"my_key": "set"} and not updated.description
assert updated.orchestrator == wanted.orchestrator
if version == "v1":
    assert update.metadata.progress.steps[0].update_nodeset.nodesets == ["n"]

stale = {"cluster": wanted, "update_mask": {"paths": paths}}
error = refusal(client.update_cluster, **stale, metadata=[("if-match", "0ld")])
assert error.code == 409 and "etag is stale" in error.message, error

# The longest refusal must still fit in the metadata that gRPC clients accept.
spec.labels.update({f"Bäd{number}" + "é" * 50: "x" for number in range(200)})
error = refusal(client.create_cluster, parent=PARENT, cluster_id="d", cluster=spec)
assert error.code == 400 and "200 problems" in error.message, error
assert "cluster.labels" in str(error.details)

client.delete_cluster(name=cluster.name).result(timeout=120)
assert refusal(client.get_cluster, name=cluster.name).code == 404
client.delete_operation({"name": operation.operation.name})
assert refusal(client.get_operation, request={"name": listed[0].name}).code == 404
print("done")
