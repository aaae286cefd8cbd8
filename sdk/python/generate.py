#!/usr/bin/env python3
"""Generates `src/copse/v1` and `src/copse/_generated` from the protos. Needs the packages in `requirements.txt`."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    MethodDescriptorProto,
    ServiceDescriptorProto,
)

SDK_DIRECTORY = Path(__file__).resolve().parent
PROTO_DIRECTORY = SDK_DIRECTORY.parents[1] / "proto"
PACKAGE_DIRECTORY = SDK_DIRECTORY / "src/copse"
GENERATED_DIRECTORIES = ("v1", "_generated")
HEADER = "# Generated from proto/ by sdk/python/generate.py. Do not edit.\n"
SCALAR_TYPES = {
    FieldDescriptorProto.TYPE_STRING: "str",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
}


class Schema:
    """The API's descriptors, with their comments by full name, such as `Step.token`."""

    def __init__(self, files: Sequence[FileDescriptorProto]) -> None:
        self.files = sorted(files, key=lambda file: file.name)
        self.messages = {message.name: message for file in self.files for message in file.message_type}
        self.enums = {enum.name: enum for file in self.files for enum in file.enum_type}
        self.services = [service for file in self.files for service in file.service]
        self.comments = {name: comment for file in self.files for name, comment in list_comments(file)}

    def get_message(self, type_name: str) -> DescriptorProto:
        return self.messages[type_name.removeprefix(".copse.v1.")]

    def format_docstring(self, name: str, indent_level: int) -> str:
        lines = [line.strip() for line in self.comments.get(name, "").strip().splitlines()]
        indent = "    " * indent_level
        text = f"\n{indent}".join(lines).replace("\\", "\\\\").replace('"', '\\"')
        return f'{indent}"""{text}"""\n' if text else ""


def list_comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    for location in file.source_code_info.location:
        match list(location.path):
            case [file.MESSAGE_TYPE_FIELD_NUMBER, index, DescriptorProto.FIELD_FIELD_NUMBER, member]:
                name = f"{file.message_type[index].name}.{file.message_type[index].field[member].name}"
            case [file.ENUM_TYPE_FIELD_NUMBER, index, EnumDescriptorProto.VALUE_FIELD_NUMBER, member]:
                name = file.enum_type[index].value[member].name
            case [file.SERVICE_FIELD_NUMBER, index, ServiceDescriptorProto.METHOD_FIELD_NUMBER, member]:
                name = f"{file.service[index].name}.{file.service[index].method[member].name}"
            case [file.SERVICE_FIELD_NUMBER, index]:
                name = file.service[index].name
            case _:
                continue
        yield name, location.leading_comments


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def run_protoc(output_directory: Path) -> Schema:
    descriptors_path = output_directory / "descriptors.binpb"
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO_DIRECTORY}"]
    command += [f"--{plugin}_out={output_directory}" for plugin in ("python", "grpc_python")]
    command += [f"--{plugin}_out=quiet:{output_directory}" for plugin in ("mypy", "mypy_grpc")]
    command += [f"--descriptor_set_out={descriptors_path}", "--include_source_info"]
    command += sorted(map(str, PROTO_DIRECTORY.glob("copse/v1/*.proto")))
    plugin_path = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
    subprocess.run(command, check=True, env={**os.environ, "PATH": plugin_path})
    schema = Schema(FileDescriptorSet.FromString(descriptors_path.read_bytes()).file)
    for file in schema.files:
        if not file.service:
            for suffix in ("py", "pyi"):
                (output_directory / file.name.replace(".proto", f"_pb2_grpc.{suffix}")).unlink()
    return schema


def generate_exports(schema: Schema) -> str:
    source = '"""Every message, enum and enum value of the `copse.v1` API."""\n\n'
    for file in schema.files:
        names = [message.name for message in file.message_type]
        for enum in file.enum_type:
            names += [enum.name, *(value.name for value in enum.value)]
        source += f"from copse.v1.{Path(file.name).stem}_pb2 import (\n"
        source += "".join(f"    {name} as {name},\n" for name in names) + ")\n"
    return source


def generate_errors(schema: Schema) -> str:
    source = "from copse._error import CopseError\n"
    for value in schema.enums["ErrorReason"].value[1:]:
        reason = value.name.removeprefix("ERROR_REASON_")
        source += f"\n\nclass {reason.title().replace('_', '')}Error(CopseError):\n"
        source += f'{schema.format_docstring(value.name, 1)}\n    reason = "{reason}"\n'
    class_names = re.findall(r"^class (\w+)", source, re.MULTILINE)
    return source + "\n\n__all__ = [\n" + "".join(f'    "{name}",\n' for name in class_names) + "]\n"


def format_method(schema: Schema, service: ServiceDescriptorProto, method: MethodDescriptorProto) -> str:
    """Returns a constructor call for a class of `copse._methods`, which the shape of `method` selects."""
    request, response = schema.get_message(method.input_type), schema.get_message(method.output_type)
    request_fields, response_fields = ({field.name for field in message.field} for message in (request, response))
    arguments = f'transport, "/copse.v1.{service.name}/{method.name}", v1.{request.name}, v1.{response.name}'
    if method.client_streaming:
        return f"{'Bidirectional' if method.server_streaming else 'ClientStream'}Method({arguments})"
    if method.server_streaming:
        return f"{'Watch' if 'cursor' in request_fields & response_fields else 'ServerStream'}Method({arguments})"
    if "page_token" in request_fields and "next_page_token" in response_fields:
        items = next(field.name for field in response.field if field.label == field.LABEL_REPEATED)
        return f"PagedMethod({arguments}, lambda page: page.{items})"
    return f"UnaryMethod({arguments})"


def generate_services(schema: Schema) -> str:
    source = "from functools import cached_property\n\n"
    source += "from copse import _async_methods, _methods, v1\nfrom copse._transport import Transport\n"
    for prefix, module in (("Async", "_async_methods"), ("", "_methods")):
        properties = ""
        for service in schema.services:
            class_name = prefix + service.name
            source += f"\n\nclass {class_name}:\n{schema.format_docstring(service.name, 1)}\n"
            source += "    def __init__(self, transport: Transport) -> None:\n"
            for method in service.method:
                constructor = f"{module}.{prefix}{format_method(schema, service, method)}"
                source += f"        self.{to_snake_case(method.name)} = {constructor}\n"
                source += schema.format_docstring(f"{service.name}.{method.name}", 2)
            properties += "\n    @cached_property\n"
            properties += f"    def {to_snake_case(service.name.removesuffix('Service'))}(self) -> {class_name}:\n"
            properties += f"        return {class_name}(self._transport)\n"
        source += f"\n\nclass {prefix}Services:\n    _transport: Transport\n{properties}"
    return source


def format_field_type(message: DescriptorProto, field: FieldDescriptorProto) -> str:
    package, _, name = field.type_name.rpartition(".")
    for entry in message.nested_type:
        if entry.name == name and entry.options.map_entry:
            return f"Mapping[{', '.join(format_field_type(entry, member) for member in entry.field)}]"
    if not name:
        item_type = SCALAR_TYPES.get(field.type, "int")
    elif package == ".google.protobuf":
        item_type = f"{name.lower()}_pb2.{name}"
    else:
        item_type = f"v1.{name}.ValueType" if field.type == field.TYPE_ENUM else f"v1.{name}"
    return f"Sequence[{item_type}]" if field.label == field.LABEL_REPEATED else item_type


def generate_step_fields(schema: Schema) -> str:
    source = "from collections.abc import Mapping, Sequence\n\n"
    source += "from google.protobuf import duration_pb2, timestamp_pb2\n\nfrom copse import v1\n\n\n"
    source += "class StepFields:\n    message: v1.Step\n"
    step = schema.messages["Step"]
    for field in step.field:
        source += f"\n    @property\n    def {field.name}(self) -> {format_field_type(step, field)}:\n"
        source += f"{schema.format_docstring(f'Step.{field.name}', 2)}        return self.message.{field.name}\n"
    return source


def generate_files() -> dict[Path, str]:
    """Returns the content of each generated file, by its path in the package."""
    with tempfile.TemporaryDirectory() as directory:
        schema = run_protoc(Path(directory))
        files = read_generated_files(Path(directory, "copse"))
    sources = {
        "v1/__init__.py": generate_exports(schema),
        "_generated/__init__.py": "",
        "_generated/errors.py": generate_errors(schema),
        "_generated/services.py": generate_services(schema),
        "_generated/step_fields.py": generate_step_fields(schema),
    }
    return files | {Path(path): HEADER + source for path, source in sources.items()}


def read_generated_files(package_directory: Path) -> dict[Path, str]:
    paths = (path for name in GENERATED_DIRECTORIES for path in package_directory.glob(f"{name}/*.py*"))
    return {path.relative_to(package_directory): path.read_text(encoding="utf-8") for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a generated file is stale")
    is_check = parser.parse_args().check
    files = generate_files()
    if is_check:
        differences = files.items() ^ read_generated_files(PACKAGE_DIRECTORY).items()
        if stale_paths := sorted({str(path) for path, _ in differences}):
            sys.exit(f"Stale generated code: {', '.join(stale_paths)}. Run sdk/python/generate.py.")
        return
    for name in GENERATED_DIRECTORIES:
        shutil.rmtree(PACKAGE_DIRECTORY / name, ignore_errors=True)
        (PACKAGE_DIRECTORY / name).mkdir()
    for path, content in files.items():
        (PACKAGE_DIRECTORY / path).write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main()
