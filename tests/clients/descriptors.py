"""Compares a descriptor set with the ones inside Google's client: VERSION FILE."""

import importlib
import pathlib
import sys

from google.api import field_behavior_pb2 as behavior
from google.protobuf import descriptor_pb2, descriptor_pool

director = importlib.import_module(f"google.cloud.hypercomputecluster_{sys.argv[1]}")
theirs = descriptor_pool.Default()
ours = descriptor_pb2.FileDescriptorSet.FromString(
    pathlib.Path(sys.argv[2]).read_bytes()
)
PACKAGE = f"google.cloud.hypercomputecluster.{sys.argv[1]}"
compared = set()


def original(descriptor, proto):
    descriptor.CopyToProto(proto)
    return proto


def fields(message):
    def shape(field):
        in_oneof = field.HasField("oneof_index") and not field.proto3_optional
        oneof = message.oneof_decl[field.oneof_index].name if in_oneof else None
        # Python renames `type`, and does not put that on the wire.
        name = field.name.removesuffix("_")
        target = field.type_name.lstrip(".")
        return name, field.type, field.label, target, oneof and oneof.removesuffix("_")

    return {field.number: shape(field) for field in message.field}


def values(enum):
    return {value.name: value.number for value in enum.value}


def compare(name, message):
    other = original(
        theirs.FindMessageTypeByName(name), descriptor_pb2.DescriptorProto()
    )
    assert fields(message) == fields(other), (name, fields(message), fields(other))
    enums = {enum.name: values(enum) for enum in message.enum_type}
    for enum in other.enum_type:
        assert enums[enum.name] == values(enum), name
    compared.add(name)
    for nested in message.nested_type:
        compare(f"{name}.{nested.name}", nested)


def signatures(service):
    return {m.name: (m.input_type, m.output_type) for m in service.method}


for file in ours.file:
    if file.package not in (PACKAGE, "google.longrunning", "google.cloud.location"):
        continue
    for message in file.message_type:
        # Our v1beta keeps the types of the two fields that it drops from v1.
        if not file.package.endswith("beta") or message.name in director.types.__all__:
            compare(f"{file.package}.{message.name}", message)
    for service in file.service if file.package != PACKAGE else []:
        other = theirs.FindServiceByName(f"{file.package}.{service.name}")
        other = original(other, descriptor_pb2.ServiceDescriptorProto())
        assert signatures(service) == signatures(other), service.name
    for message in file.message_type:
        if message.name == "Cluster":
            marks = message.field[0].options.Extensions[behavior.field_behavior]
            assert list(marks) == [behavior.IDENTIFIER]

missing = {f"{PACKAGE}.{name}" for name in director.types.__all__} - compared
assert not missing, missing
print(len(director.types.__all__), "messages")
