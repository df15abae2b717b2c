"""What a loss or a metric compares: a model's output and its target, as layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilewise import layers
from tilewise.arrays import IGNORED_LABEL, Array, Spec, show_batch
from tilewise.class_axis import ClassAxis
from tilewise.graph import Layer, Shape


@dataclass
class Comparison:
    """A model's output and its target, with the sample shape of each."""

    output: Layer
    shape: Shape
    given: Layer | None
    target_shape: Shape
    dtype: str
    # What the user has stated, and what the model's layers show.
    stated_axis: ClassAxis | None = None
    found_axis: ClassAxis | None = None
    may_hold_ignored: bool = False
    # A loss must then not depend on the whole mini-batch.
    may_run_in_parts: bool = False
    # For a PyTorch loss: NumPy's kind of the target's type, the sizes of the mini-batches, and all
    # that an imported module returns.
    target_kind: str = "f"
    batch_sizes: Sequence[int] = ()
    # Whether it is training, for each mode in which the loss is computed.
    modes: Sequence[bool] = (True, False)
    results: Any = None
    uses_gpu: bool = False
    # The places among those results that the last loss has a gradient for. None means `output`.
    results_used: set[int] | None = None
    host_functions: dict[str, Any] = field(default_factory=dict)
    # What the losses and metrics have made of the target so far.
    classes: int | None = None
    has_shares: bool = False
    # The classes and the ignored label of a PyTorch loss that ignores another than the usual one.
    own_range: tuple[int, int] | None = None
    can_ignore: bool = True
    # The values of frozen weights that they have made.
    constants: dict[str, Array] = field(default_factory=dict)

    @property
    def target(self) -> Layer:
        if self.given is None:
            raise ValueError("the data has no targets. Pass y, or a data set of (x, y) pairs.")
        return self.given

    @property
    def spec(self) -> Spec:
        if self.own_range and not self.classes:
            return Spec(
                self.target_shape, self.dtype, self.own_range[0], True, ignored=self.own_range[1]
            )
        return Spec(self.target_shape, self.dtype, self.classes, self.can_ignore, self.has_shares)

    def mismatch(self, *wanted: Shape) -> ValueError:
        shapes = " or ".join(dict.fromkeys(map(show_batch, wanted)))
        return ValueError(
            f"y has the shape {show_batch(self.target_shape)}, but the model's output has "
            f"{show_batch(self.shape)}. This loss or metric takes {shapes}."
        )

    @cached_property
    def alike(self) -> tuple[Layer, Layer]:
        """Both in the output's shape. The target may lack axes of extent 1, or be flat."""
        target = self.target
        shapes = (
            [extent for extent in shape if extent > 1] for shape in (self.shape, self.target_shape)
        )
        if next(shapes) != next(shapes) and self.target_shape != (math.prod(self.shape),):
            raise self.mismatch(self.shape)
        return self.output, layers.Reshape(target, dims=self.shape or 1)

    @property
    def is_binary(self) -> bool:
        """Whether the output has one channel."""
        shape = self.shape
        if (self.stated_axis or self.found_axis) == "last" and shape[-1:] == (1,):
            return True
        # A sequence of one token has its classes last.
        is_token = len(shape) > 1 and shape[-1] > 1 and self.target_shape == shape[:-1]
        return shape[:1] == (1,) and self.stated_axis != "last" and not is_token

    @property
    def by_entry(self) -> tuple[Layer, Layer]:
        """The same, where each entry is a class of its own."""
        self.has_shares = True
        return self.alike

    @property
    def as_one_channel(self) -> tuple[Layer, Layer]:
        """The same for a binary output, with its one channel first and at least one more axis."""
        logits, target = self.by_entry
        if len(self.shape) > 1 and self.shape[0] == 1:
            return logits, target
        return layers.Reshape(logits, dims=(1, -1)), layers.Reshape(target, dims=(1, -1))

    @cached_property
    def is_labelled(self) -> Layer:
        """1 for a sample that has a label, and 0 for one whose labels are all ignored."""
        return layers.GreaterConstant(layers.Reduction(counted(self.target)), constant=0)

    def _class_axis(self) -> ClassAxis:
        shape, known = self.shape, self.stated_axis or self.found_axis
        if len(shape) == 1 or self.target_shape == shape:
            return "first" if len(shape) == 1 else known or "first"
        takes: dict[ClassAxis, list[Shape]] = {
            "first": [shape[1:], (1, *shape[1:])],
            "last": [shape[:-1], (*shape[:-1], 1)],
        }
        # Channels come first unless the user says otherwise, so layers that show them last only
        # decide between two shapes that fit.
        if self.stated_axis or known == "first":
            takes = {axis: shapes for axis, shapes in takes.items() if axis == known}
        fits = [axis for axis, shapes in takes.items() if self.target_shape in shapes]
        if not fits:
            raise self.mismatch(*(one for shapes in takes.values() for one in shapes), shape)
        if len(fits) == 1:
            return fits[0]
        if known is None:
            raise ValueError(
                f"the model's output has the shape {show_batch(shape)} and y has "
                f"{show_batch(self.target_shape)}, so the classes may be on a sample's first or "
                'last axis. Set model.class_axis to "first" or "last".'
            )
        return known

    @cached_property
    def by_class(self) -> tuple[Layer, Layer, Shape]:
        """Both with the classes first, and that shape. Class numbers have one channel."""
        target, shape, logits = self.target, self.shape, self.output
        if not shape or self.is_binary:
            raise ValueError(
                f"the model's output has the shape {show_batch(shape)}, and so one class. "
                'Use "binary_cross_entropy".'
            )
        if len(shape) == 1 and self.target_shape not in ((), (1,), shape):
            raise self.mismatch((), (1,), shape)
        has_shares = self.target_shape == shape
        if self._class_axis() == "last":
            target = classes_first(target, shape)[0] if has_shares else target
            logits, shape = classes_first(logits, shape)
        if has_shares:
            self.has_shares, self.can_ignore = True, False
            return logits, target, shape
        self.classes = shape[0]
        return logits, layers.Reshape(target, dims=(1, *shape[1:])), shape

    def label_checks(self, are_whole: bool) -> list[Layer]:
        """Layers that nothing reads, but whose labels the engine checks as it reads the data.

        With `are_whole`, that includes the 0 and 1 of a binary output.
        """
        classes = self.classes or (2 if are_whole and self.has_shares and self.can_ignore else 0)
        if not classes:
            return []
        size = math.prod(self.target_shape)
        return [
            layers.CrossEntropy(
                layers.Constant(value=1, num_neurons=(classes, size)),
                layers.Reshape(self.target, dims=(1, size)),
                use_labels=True,
            )
        ]


def counted(target: Layer) -> Layer:
    """1 where a label is not ignored, and else 0."""
    return layers.NotEqualConstant(target, constant=IGNORED_LABEL)


def classes_first(logits: Layer, shape: Shape) -> tuple[Layer, Shape]:
    last = len(shape) - 1
    return layers.TensorPermute(logits, axes=(last, *range(last))), (shape[last], *shape[:last])
