"""Layers and weights, and the graph that they form. `tilewise.layers` has the kinds of layer."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypedDict, Unpack

from tilewise.schema import new_message
from tilewise.settings import Initializer, Optimizer, Settings, Several, choose, fill, listed

type Shape = tuple[int, ...]
type Parents = Several[Layer]


class Named:
    """Without a name of its own, it has a number that counts through the program."""

    _numbers: ClassVar[Iterator[int]]
    _stem: ClassVar[str]

    def __init__(self, name: str | None) -> None:
        self._default_name = f"{self._stem}{next(self._numbers)}"
        self.name = name or self._default_name

    @property
    def is_named(self) -> bool:
        return self.name != self._default_name


class Weights(Named):
    """Values that layers learn. Layers that are given the same object share them."""

    _numbers = itertools.count(1)
    _stem = "weights"

    def __init__(
        self,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        name: str | None = None,
        datatype: int | str | None = None,
        sharded: bool | None = None,
        sharding_strategy: int | str | None = None,
        row_major: bool | None = None,
    ) -> None:
        super().__init__(name)
        self.initializer = initializer
        self.optimizer = optimizer
        self.datatype = datatype
        self.sharded = sharded
        self.sharding_strategy = sharding_strategy
        self.row_major = row_major

    def export_proto(self) -> Any:
        message = new_message("Weights")
        return fill(
            message, {name: getattr(self, name) for name in message.DESCRIPTOR.fields_by_name}
        )


class LayerOptions(TypedDict, total=False):
    parents: Parents
    children: Parents
    weights: Several[Weights]
    name: str | None
    device: str | None
    data_layout: str | None
    datatype: int | str | None
    hint_layer: "Layer | None"
    grid_tag: int | Mapping[str, int] | None
    parallel_strategy: Mapping[str, Any] | None
    freeze: bool


class OperatorOptions(TypedDict, total=False):
    input_type: int | str | None
    output_type: int | str | None
    device: int | str | None


def require_known(given: Iterable[str], known: Iterable[str], user: str) -> None:
    """For keyword arguments that a function takes as one dictionary."""
    names = sorted(known)
    if unknown := sorted(set(given).difference(names)):
        raise TypeError(f"{user} has no argument {unknown[0]!r}. It takes {', '.join(names)}.")


def _all_of[T](kind: type[T], items: Any, role: str) -> list[T]:
    found = listed(items)
    for item in found:
        if not isinstance(item, kind):
            raise TypeError(
                f"a layer's {role} must be {kind.__name__} objects, but one is {item!r:.60}. "
                "Pass settings by name."
            )
    return found


class Layer(Settings, Named):
    """It gives a tensor for each sample. `+ - * /` combine it with numbers and other layers."""

    _numbers = itertools.count(1)
    _stem = "layer"
    # NumPy's numbers leave the arithmetic to this class.
    __array_ufunc__ = None

    def __init__(self, *args: Parents, **options: Unpack[LayerOptions]) -> None:
        require_known(options, [*LayerOptions.__annotations__, *self.fields], type(self).__name__)
        super().__init__(options.get("name"))
        self.parents: list[Layer] = []
        self.children: list[Layer] = []
        self.weights: list[Weights] = []
        self.device = options.get("device")
        self.data_layout = options.get("data_layout")
        self.datatype = options.get("datatype")
        self.hint_layer = options.get("hint_layer")
        self.grid_tag = options.get("grid_tag")
        self.parallel_strategy = options.get("parallel_strategy") or {}
        self.freeze = options.get("freeze")
        for parents in (*args, options.get("parents", ())):
            self.add_parent(parents)
        self.add_child(options.get("children", ()))
        self.add_weights(options.get("weights", ()))

    def add_parent(self, parent: Parents) -> None:
        for one in _all_of(Layer, parent, "parents"):
            self.parents.append(one)
            one.children.append(self)

    def add_child(self, child: Parents) -> None:
        for one in _all_of(Layer, child, "children"):
            one.add_parent(self)

    def add_weights(self, weights: Several[Weights]) -> None:
        self.weights += _all_of(Weights, weights, "weights")

    def __call__(self, *parents: Parents) -> Self:
        for parent in parents:
            self.add_parent(parent)
        return self

    def export_settings(self) -> Any:
        return fill(new_message(self.message), self.field_values())

    def export_proto(self) -> Any:
        common = {
            "name": self.name,
            "parents": self.parents,
            "children": self.children,
            "weights": self.weights,
            "device_allocation": self.device,
            "datatype": self.datatype,
            "hint_layer": self.hint_layer,
            "data_layout": self.data_layout,
            "parallel_strategy": self.parallel_strategy or None,
            "grid_tag": self.grid_tag,
            "freeze": self.freeze,
        }
        return choose(fill(new_message("Layer"), common), self.export_settings())

    def _combine(self, other: "Layer | float", of_layers: str, with_number: str) -> "Layer":
        if isinstance(other, Layer):
            return _operate(of_layers, self, other)
        return _operate(with_number, self, constant=other)

    def __add__(self, other: "Layer | float") -> "Layer":
        return self._combine(other, "Add", "AddConstant")

    def __sub__(self, other: "Layer | float") -> "Layer":
        return self._combine(other, "Subtract", "SubtractConstant")

    def __mul__(self, other: "Layer | float") -> "Layer":
        return self._combine(other, "Multiply", "Scale")

    def __truediv__(self, other: "Layer | float") -> "Layer":
        return _operate("Divide", self, other) if isinstance(other, Layer) else self * (1 / other)

    def __rsub__(self, other: float) -> "Layer":
        return _operate("ConstantSubtract", self, constant=other)

    def __rtruediv__(self, other: float) -> "Layer":
        return _operate("Reciprocal", self) * other

    def __neg__(self) -> "Layer":
        return _operate("Negative", self)

    __radd__ = __add__
    __rmul__ = __mul__


def _export_operator(message: str, values: dict[str, Any], **common: Any) -> Any:
    if message == "SelectOperator":
        for branch in ("if_true", "if_false"):
            number = values.pop(branch, None)
            values |= {f"constant_{branch}": number is not None, f"value_{branch}": number}
    if isinstance(device := common["device_allocation"], str):
        common["device_allocation"] = device.upper() or None
    return fill(
        new_message("Operator"), common | {"parameters": fill(new_message(message), values)}
    )


class Operator(Settings):
    """A link in the chain of an `OperatorLayer`."""

    def __init__(self, **options: Unpack[OperatorOptions]) -> None:
        require_known(
            options, [*OperatorOptions.__annotations__, *self.fields], type(self).__name__
        )
        self.input_type = options.get("input_type")
        self.output_type = options.get("output_type")
        self.device = options.get("device")

    def export_proto(self) -> Any:
        return _export_operator(
            self.message,
            self.field_values(),
            input_datatype=self.input_type,
            output_datatype=self.output_type,
            device_allocation=self.device,
        )


class OneOperator(Layer):
    """An `OperatorLayer` of the one operator that `message` names, in the layer's type."""

    # The generated classes of `tilewise.layers`, by name.
    kinds: ClassVar[dict[str, type[Layer]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kinds.setdefault(cls.__name__, cls)

    def export_settings(self) -> Any:
        operator = _export_operator(
            self.message, self.field_values(), device_allocation=self.device
        )
        return fill(new_message("Layer.OperatorLayer"), {"ops": operator})


def _operate(name: str, *parents: Layer, **settings: float | None) -> Layer:
    """The layer of an operator, by its name."""
    kind: Callable[..., Layer] = OneOperator.kinds[name]
    return kind(*parents, **settings)


def in_running_order(ends: Iterable[Layer]) -> list[Layer]:
    """These layers and all that they read. The engine reports a cycle."""
    order: list[Layer] = []
    seen: set[Layer] = set()
    # Networks are deeper than Python's stack.
    stack = [(layer, False) for layer in reversed(list(ends))]
    while stack:
        layer, is_ready = stack.pop()
        if is_ready:
            order.append(layer)
        elif layer not in seen:
            seen.add(layer)
            stack.append((layer, True))
            stack += [
                (other, False) for other in reversed(layer.parents + listed(layer.hint_layer))
            ]
    return order


def weights_of(layers: Iterable[Layer]) -> list[Weights]:
    return list(dict.fromkeys(weights for layer in layers for weights in layer.weights))


def export_graph(ends: Iterable[Layer], prefix: str = "", datatype: str | None = None) -> Any:
    """A Model message of these layers and all that they read.

    Those without a name are given one from their kind and place, so that it does not depend on what
    else the program has built. `datatype` is for those that have none.
    """
    layers = in_running_order(ends)
    weights = weights_of(layers)
    counts: Counter[str] = Counter()
    taken = {item.name for item in (*layers, *weights)}
    for item in (*layers, *weights):
        kind = type(item).__name__.lower()
        while not item.is_named:
            counts[kind] += 1
            if (name := f"{prefix}{kind}_{counts[kind]}") not in taken:
                item.name = name
    model = fill(new_message("Model"), {"layer": layers, "weights": weights})
    needed = set(layers)
    for layer, message in zip(layers, list(model.layer), strict=True):
        del message.children[:]
        # A slice's pieces go by the order of its children.
        for place, child in enumerate(layer.children if message.HasField("slice") else ()):
            message.children.append(
                child.name if child in needed else f"{layer.name}/unused{place}"
            )
            if child not in needed:
                model.layer.add(name=message.children[-1]).dummy.SetInParent()
    for message in (*model.layer, *model.weights):
        message.datatype = message.datatype or datatype or 0
    return model
