"""The engine's own schema, as protobuf classes."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tilewise import _engine

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_engine.schema()).file:
    POOL.Add(_file)


def message_class(path: str) -> Any:
    """The protobuf class for a message name such as "Layer.Relu"."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"lbann_data.{path}"))


def new_message(path: str) -> Any:
    return message_class(path)()


def as_text(message: Any) -> str:
    return text_format.MessageToString(
        message, use_short_repeated_primitives=True, descriptor_pool=POOL
    )


def parse_experiment(text: str) -> Any:
    return text_format.Parse(text, new_message("LbannPB"), descriptor_pool=POOL)
