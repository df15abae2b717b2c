"""Python wrappers for the schema's messages, and conversion of Python values to their fields."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from google.protobuf.message import Message

from tilewise.schema import new_message

type Several[T] = T | Iterable[T]
# A list becomes a space-separated string of its items, or of their names.
type Text = str | os.PathLike[str] | Iterable[object]


def listed(value: Any) -> list[Any]:
    """Converts to a list. A single value becomes [value], and None becomes []."""
    if isinstance(value, np.ndarray):
        return list(value.ravel().tolist())
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [] if value is None else [value]


def _scalar(field: Any, value: Any) -> Any:
    if field.type == field.TYPE_STRING:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return " ".join(str(getattr(item, "name", item)) for item in listed(value))
    return value.item() if isinstance(value, np.generic) else value


def _fill_message(target: Any, value: Any) -> None:
    target.SetInParent()
    value = value.export_proto() if hasattr(value, "export_proto") else value
    if isinstance(value, Mapping):
        fill(target, value)
    elif not isinstance(value, Message):
        if list(target.DESCRIPTOR.fields_by_name) != ["value"]:
            raise TypeError(f"it takes a {target.DESCRIPTOR.name}")
        fill(target, {"value": value})
    elif target.DESCRIPTOR.name == "Any":
        target.Pack(value)
    else:
        target.CopyFrom(value)


def _fill_field(message: Any, field: Any, value: Any) -> None:
    target = getattr(message, field.name)
    if hasattr(target, "update"):
        target.update(value)
    elif hasattr(target, "add") and field.message_type:
        for item in listed(value):
            _fill_message(target.add(), item)
    elif hasattr(target, "extend"):
        if isinstance(value, str) and field.type != field.TYPE_STRING:
            is_real = field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE)
            value = map(float if is_real else int, value.split())
        target.extend(_scalar(field, item) for item in listed(value))
    elif field.message_type:
        _fill_message(target, value)
    else:
        setattr(message, field.name, _scalar(field, value))


def fill(message: Any, values: Mapping[str, Any]) -> Any:
    """Sets the fields whose values are not None, and returns the message."""
    kind = message.DESCRIPTOR
    for name, value in values.items():
        if name not in kind.fields_by_name:
            raise TypeError(
                f"{kind.name} has no field {name!r}. It has {list(kind.fields_by_name)}."
            )
        try:
            if value is not None:
                _fill_field(message, kind.fields_by_name[name], value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{kind.name}'s {name} cannot be {value!r:.80}: {error}") from None
    return message


def build(path: str, /, **values: Any) -> Any:
    """A new message with those fields."""
    return fill(new_message(path), values)


def choose(holder: Any, choice: Any) -> Any:
    """Stores `choice` in the field of its type in `holder`'s oneof, and returns `holder`."""
    name = next(
        field.name for field in holder.DESCRIPTOR.fields if field.message_type is choice.DESCRIPTOR
    )
    _fill_message(getattr(holder, name), choice)
    return holder


class Settings:
    """An object whose attributes are the `fields` of the schema's `message`."""

    message: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()

    def field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields}

    def __repr__(self) -> str:
        given = (
            f"{key}={value!r:.80}"
            for key, value in self.field_values().items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(given)})"


class Choice(Settings):
    """One alternative of the oneof in a `holder` message."""

    holder: ClassVar[str]

    def export_proto(self) -> Any:
        return choose(
            new_message(self.holder), fill(new_message(self.message), self.field_values())
        )


class Callback(Choice):
    holder = "Callback"


class Initializer(Choice):
    holder = "Initializer"


class Optimizer(Choice):
    holder = "Optimizer"


class Transform(Choice):
    holder = "Transform"
