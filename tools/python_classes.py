"""Writes a typed Python class for each choice of the schema: python_classes.py SCHEMA PACKAGE."""

import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

HEADER = '''"""{}"""

# Written by tools/python_classes.py. The schema in proto/ is the source.
from collections.abc import Mapping
from typing import Any, Unpack

from tilewise import graph, settings
from tilewise.settings import Several, Text
'''
SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_STRING: "Text",
    FieldDescriptorProto.TYPE_ENUM: "int | str",
}
# Each parameter's name, type and default.
Parameters = list[tuple[str, str, str]]
# Where LBANN's class differs from its message.
OWN_PARAMETERS: dict[str, Parameters] = {
    "ClampOperator": [("min", "float", "0"), ("max", "float", "1")],
    "SelectOperator": [
        ("value", "float", "0"),
        ("epsilon", "float", "1e-5"),
        ("if_true", "float", "None"),
        ("if_false", "float", "None"),
    ],
}


@dataclass
class Message:
    """`path` is as in "Layer.Relu"."""

    path: str
    descriptor: DescriptorProto
    comment: str

    @property
    def name(self) -> str:
        return self.descriptor.name


class Schema:
    def __init__(self, files: FileDescriptorSet) -> None:
        self.messages: dict[str, Message] = {}
        for file in files.file:
            comments = {
                tuple(at.path): at.leading_comments for at in file.source_code_info.location
            }
            for number, message in enumerate(file.message_type):
                self.add(f".{file.package}", message, (4, number), comments)

    def add(
        self,
        scope: str,
        message: DescriptorProto,
        place: tuple[int, ...],
        comments: dict[tuple[int, ...], str],
    ) -> None:
        name = f"{scope}.{message.name}"
        comment = " ".join(comments.get(place, "").split())
        self.messages[name] = Message(name.removeprefix(".lbann_data."), message, comment)
        for number, nested in enumerate(message.nested_type):
            self.add(name, nested, (*place, 3, number), comments)

    def choices(self, holder: str) -> Iterator[Message]:
        for field in self.messages[f".lbann_data.{holder}"].descriptor.field:
            if field.HasField("oneof_index"):
                yield self.messages[field.type_name]

    def operators(self) -> list[Message]:
        found = [one for one in self.messages.values() if one.path.endswith("Operator")]
        return [one for one in found if one.path != "Operator"]

    def type_of(self, field: FieldDescriptorProto) -> str:
        single = SCALARS.get(field.type, "int")
        if field.type == FieldDescriptorProto.TYPE_MESSAGE:
            inner = self.messages[field.type_name].descriptor
            if inner.options.map_entry:
                return f"Mapping[str, {self.type_of(inner.field[1])}]"
            is_wrapper = field.type_name.startswith(".google") and inner.name.endswith("Value")
            single = self.type_of(inner.field[0]) if is_wrapper else "Any"
        is_list = field.label == FieldDescriptorProto.LABEL_REPEATED
        return f"Several[{single}]" if is_list else single

    def parameters(self, message: Message) -> Parameters:
        plain = [(field.name, self.type_of(field), "None") for field in message.descriptor.field]
        return OWN_PARAMETERS.get(message.path, plain)


def class_text(name: str, base: str, message: Message, parameters: Parameters) -> str:
    head, tail, call = {
        "graph.Layer": ("*args: graph.Parents", "graph.LayerOptions", "*args, **options"),
        "graph.OneOperator": ("*args: graph.Parents", "graph.LayerOptions", "*args, **options"),
        "graph.Operator": ("*" if parameters else "", "graph.OperatorOptions", "**options"),
    }.get(base, ("*" if parameters else "", "", ""))
    listed = [f"{key}: {kind} | None = {default}" for key, kind, default in parameters]
    signature = ["self", head, *listed, tail and f"**options: Unpack[{tail}]"]
    comment = textwrap.fill(message.comment or f"The schema's `{message.path}`.", 90)
    lines = [
        f"class {name}({base}):",
        textwrap.indent(f'r"""{comment}\n"""', "    "),
        f"    message = {message.path!r}",
        f"    fields = {tuple(key for key, _, _ in parameters)!r}",
        f"    def __init__({', '.join(filter(None, signature))}) -> None:",
        f"        super().__init__({call})",
        *(f"        self.{key} = {key}" for key, _, _ in parameters),
    ]
    return "\n".join(lines)


def write_module(
    path: Path, summary: str, schema: Schema, classes: dict[str, tuple[str, Message]]
) -> None:
    texts = [
        class_text(name, base, message, schema.parameters(message))
        for name, (base, message) in classes.items()
    ]
    path.write_text(
        "\n\n".join([HEADER.format(summary), f"__all__ = {sorted(classes)}", *texts]) + "\n"
    )


def main() -> None:
    schema = Schema(FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()))
    package = Path(sys.argv[2])
    operators = {one.name.removesuffix("Operator"): one for one in schema.operators()}
    # Where a layer and an operator have one name, the layer keeps it.
    layers = {name: ("graph.OneOperator", one) for name, one in operators.items()}
    layers |= {one.name: ("graph.Layer", one) for one in schema.choices("Layer")}
    write_module(package / "layers.py", "A class for each layer and operator.", schema, layers)
    bare = {name: ("graph.Operator", one) for name, one in operators.items()}
    write_module(package / "lbann/ops.py", "The operators, for an OperatorLayer.", schema, bare)
    for file, holder in {
        "callbacks": "Callback",
        "initializers": "Initializer",
        "transforms": "Transform",
        "lbann/optimizers": "Optimizer",
    }.items():
        classes = {one.name: (f"settings.{holder}", one) for one in schema.choices(holder)}
        write_module(package / f"{file}.py", f"A class for each {holder.lower()}.", schema, classes)


if __name__ == "__main__":
    main()
