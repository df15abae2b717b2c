"""Prints docs/reference/layer-reference.md, from proto/layers.proto and its comments."""

import re
import textwrap
from pathlib import Path

SCHEMA = Path(__file__).resolve().parents[1] / "proto/layers.proto"
FIRST_EXTENSION = 10000
INTRODUCTION = """
`./run format` writes this page from [`proto/layers.proto`](../../proto/layers.proto).
[Layers](layers.md) has what all layers share. A field whose type is in braces is written as in
`bias { value: false }`, and one with `[]` takes a list. A star marks what LBANN lacks."""


def star(number: str) -> str:
    return r"\*" if int(number) >= FIRST_EXTENSION else ""


def field_text(repeated: str, kind: str, name: str, number: str) -> str:
    wrapped = re.fullmatch(r"google\.protobuf\.(\w+)Value", kind)
    shown = f"{{{wrapped[1].lower()}}}" if wrapped else kind + "[]" * bool(repeated)
    return f"`{name}`{star(number)} ({shown.replace('<', ' from ').replace(',', ' to').strip('>')})"


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def reference(schema: str) -> str:
    choices = schema.split("oneof layer_type {")[1].split("}")[0]
    parts = ["# Layer reference", paragraph(INTRODUCTION)]
    for message, name, number in sorted(
        re.findall(r"(\w+) (\w+) = (\d+);", choices), key=lambda c: c[1]
    ):
        found = re.search(rf"((?:  //.*\n)+)  message {message} {{([^}}]*)}}", schema)
        if found is None:
            raise SystemExit(f"error: the message {message} has no comment")
        fields = re.findall(r"(repeated )?(map<.*>|[\w.]+) (\w+) = (\d+);", found[2])
        parts += [f"## `{name}`{star(number)}", paragraph(found[1].replace("  //", ""))]
        if fields:
            parts.append(paragraph(f"Fields: {', '.join(field_text(*f) for f in fields)}."))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference(SCHEMA.read_text()))
