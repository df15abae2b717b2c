"""The schema's messages and enumerations by name, as in a module that protoc writes."""

from contextlib import suppress
from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from tilewise.schema import POOL, message_class

_FILES = [
    POOL.FindFileContainingSymbol(f"lbann_data.{name}")
    for name in ("DataType", "Layer", "Model", "Weights")
]


def __getattr__(name: str) -> Any:
    with suppress(KeyError):
        return message_class(name)
    for kind in (kind for file in _FILES for kind in file.enum_types_by_name.values()):
        if name == kind.name:
            return EnumTypeWrapper(kind)
        if name in kind.values_by_name:
            return kind.values_by_name[name].number
    raise AttributeError(f"Tilewise's schema has no message or enumeration {name!r}.")
