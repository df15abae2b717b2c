"""Records the ATen operations of a module's code on a tape, and turns mutation into new versions.

It runs with autograd's dispatch keys off. So it sees composite operations such as `linear` whole,
and keeps track of `requires_grad` itself.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tilewise.pytorch import aten as _rules  # noqa: F401
from tilewise.pytorch.aten.gradients import straight_through
from tilewise.pytorch.aten.shapes import VIEWS, write_back_by_position
from tilewise.pytorch.devices import CPU
from tilewise.pytorch.file_tensors import FileTensor
from tilewise.pytorch.registry import (
    DECOMPOSITIONS,
    IN_PYTORCH,
    RULES,
    WRITE_BACKS,
    aten,
    find,
    rule_for,
)
from tilewise.pytorch.symbolic import SYMBOLIC, symbolic_size
from tilewise.pytorch.tape import (
    Formula,
    Node,
    Ref,
    Tape,
    Untraceable,
    entries_of,
    is_small,
    leaves,
    literal,
    mapped,
    meta_like,
)
from tilewise.pytorch.traced import Slot, Traced

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Autocast applies to no part of these, and their own decompositions are far quicker than the parts.
NEVER_CAST = {aten.max_pool1d.default, aten.max_pool2d.default, aten.dropout.default}
MODULE_CALL = torch.nn.Module._call_impl.__code__


def _tensors_in(argument: Any) -> list[Any]:
    return [leaf for leaf in leaves(argument) if isinstance(leaf, torch.Tensor)]


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def running_module() -> Any:
    frame: Any = sys._getframe()
    while frame and frame.f_code is not MODULE_CALL:
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def _is_composite(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE))


def _has_autocast(op: Any, device: Any) -> bool:
    keys = torch._C.DispatchKey
    key = keys.AutocastCUDA if device.type == "cuda" else keys.AutocastCPU
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _may_cast_parts(op: Any, device: Any) -> bool:
    """Whether autocast may apply inside an operation, and not to the whole."""
    return _is_composite(op) and not (op.is_view or _has_autocast(op, device) or op in NEVER_CAST)


@functools.cache
def _functional_form(op: Any) -> Any:
    """For an in-place or `out=` operation: the overload that returns the same result, or None."""

    def parameters(one: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in one._schema.arguments if not each.is_out]

    packet = getattr(getattr(torch.ops, op.namespace), op._opname.removesuffix("_"), None)
    others = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next(
        (one for one in others if not one._schema.is_mutable and parameters(one) == parameters(op)),
        None,
    )


def _are_whole(tensors: Iterable[Any]) -> bool:
    return not any(tensor.is_floating_point() for tensor in tensors)


def _same_storage(a: Any, b: Any) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, device: Any) -> None:
        super().__init__()
        self.device = device
        # For a GPU: where PyTorch would put the results of the operation that is running.
        self._result_device: Any = None
        self.tape = Tape()
        # The real tensors that the code has read, with their first versions, by identity.
        self.captured: dict[int, tuple[Any, Ref, Slot]] = {}
        self.made: list[weakref.ref[Traced]] = []
        self.checkpoint = 0
        self.is_autocasting = False
        # The caller may itself be checkpointed.
        self.outer_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call would import torch.compile, which takes seconds."""
        return False

    def wrap(self, slot: Slot, device: Any = None) -> Traced:
        ref = slot.ref
        shape = [
            symbolic_size(self.tape, extent, "extent", ref, axis) if ref.is_symbolic else extent
            for axis, extent in enumerate(slot.meta.shape)
        ]
        with _untraced():
            tensor = Traced(slot, shape, device or self._result_device or self.device)
        self.made.append(weakref.ref(tensor))
        return tensor

    def fresh(self, ref: Ref) -> Traced:
        """A tensor of its own, which is no view."""
        return self.wrap(Slot(ref, ref.meta))

    def stand_in(self, ref: Ref, tensor: Any) -> Traced:
        """For an argument. A file counts as being on the trace's device."""
        is_on_host = self.is_on_host(tensor) and type(tensor) is not FileTensor
        return self.wrap(Slot(ref, ref.meta), CPU if is_on_host else None)

    def is_on_host(self, tensor: Any) -> bool:
        """Whether it is on the CPU, in a trace for a GPU."""
        return bool(self.device.type == "cuda" and tensor.is_cpu)

    def _device_of_results(self, arguments: Any) -> Any:
        for leaf in leaves(arguments):
            if isinstance(leaf, torch.device):
                return CPU if leaf.type == "cpu" else self.device
        is_on_gpu = any(x.is_cuda for x in _tensors_in(arguments))
        return self.device if is_on_gpu else self._result_device or CPU

    def slot_of(self, tensor: Any) -> Slot:
        if isinstance(tensor, Traced):
            return tensor.slot
        if id(tensor) not in self.captured:
            with _untraced():
                require_plain(tensor, self.device)
                ref = Ref(meta_like(tensor), requires_grad=tensor.requires_grad)
            self.captured[id(tensor)] = tensor, ref, Slot(ref, ref.meta)
        return self.captured[id(tensor)][2]

    def read(self, slot: Slot) -> Ref:
        """The latest version. A view is taken again if the viewed tensor has changed."""
        if slot.parent and (viewed := self.read(slot.parent)) is not slot.parent_ref:
            slot.parent_ref = viewed
            (slot.ref,) = self._add_node(slot.op, (viewed, *slot.args), {}, slot.meta, True)
        return slot.ref

    def write(self, slot: Slot, ref: Ref) -> None:
        slot.ref = ref
        if slot.parent:
            put_back = find(WRITE_BACKS, slot.op) or functools.partial(
                write_back_by_position, slot.op
            )
            viewed = self.fresh(self.read(slot.parent))
            with torch.enable_grad(), self:
                whole = put_back(viewed, self.fresh(ref), *mapped(self._as_symbolic, slot.args))
            slot.parent_ref = self.read(self.slot_of(whole))
            self.write(slot.parent, slot.parent_ref)

    def assign(self, target: Any, entries: Any) -> None:
        """`target.copy_(entries)`, with PyTorch's rules for the gradient."""
        slot = self.slot_of(target)
        if any(
            n > 1 and step == 0 for n, step in zip(slot.meta.shape, slot.meta.stride(), strict=True)
        ):
            raise Untraceable("it writes to an expanded tensor")
        old = self.read(slot)
        if torch.is_grad_enabled() and any(
            ref.requires_grad and base is slot.base and tensor.is_leaf
            for tensor, ref, base in (self.captured.values() if old.requires_grad else ())
        ):
            raise Untraceable("it writes to a leaf that requires a gradient")
        with self:
            new = entries.to(target.dtype)
            if new.dim() != target.dim() or self.slot_of(new).meta.shape != slot.meta.shape:
                new = new.reshape(new.shape[max(new.dim() - target.dim(), 0) :]).expand(
                    target.shape
                )
            elif old.is_symbolic or self.slot_of(new).ref.is_symbolic:
                new = new.expand(target.shape)
            if not torch.is_grad_enabled():
                new = new.detach()
                with torch.enable_grad():
                    new = straight_through(new, self.fresh(old)) if old.requires_grad else new
        self.write(slot, self.read(self.slot_of(new)))

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer = self._result_device
        try:
            with torch._C.DisableTorchFunction():
                if self.device.type == "cuda":
                    self._result_device = self._device_of_results((args, kwargs))
                return self._dispatch(op, args, kwargs or {})
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise Untraceable(f"{op._opname} fails in a trace: {cause}", is_fault=True) from error
        finally:
            self._result_device = outer

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return args[0] if isinstance(args[0], Traced) else self.fresh(literal(args[0].clone()))
        if op is aten.copy_.default:
            self.assign(*args[:2])
            return args[0]
        if torch.Tag.inplace_view in op.tags:
            return self._change_view(op, args, kwargs)
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        return self._call(op, args, kwargs)

    def _change_view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        target, view = args[0], _functional_form(op)
        if not isinstance(target, Traced) or view is None:
            raise Untraceable(f"it calls {op._opname}")
        changed = self._call(view, args, kwargs)
        with _untraced():
            torch._C.TensorBase.data.__set__(target, changed)
        target.slot = changed.slot
        return target

    def _mutate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        outs = [each.name for each in op._schema.arguments if each.is_out]
        targets = _tensors_in([kwargs[name] for name in outs] or args[0])
        others = {name: value for name, value in kwargs.items() if name not in outs}
        if own := DECOMPOSITIONS.get(op) or (not outs and find(DECOMPOSITIONS, op)):
            with self:
                results = own(*args, **others)
            if results is NotImplemented:
                raise Untraceable(f"it calls {op._opname} with a generator")
        elif functional := _functional_form(op):
            results = self._call(functional, args, others)
        elif _is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        else:
            raise Untraceable(f"it calls {op._opname}, which writes to its arguments")
        for target, result in zip(targets, _tensors_in(results), strict=True):
            shapes = (self.slot_of(one).meta.shape for one in (target, result))
            if next(shapes) != next(shapes) or not torch.can_cast(result.dtype, target.dtype):
                raise Untraceable(f"{op._opname} changes the shape or the type of a tensor")
            self.assign(target, result)
        return None if not op._schema.returns else targets[0] if len(targets) == 1 else (*targets,)

    def _call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        own = find(DECOMPOSITIONS, op)
        if not own and not find(RULES, op) and _is_composite(op):
            return self._expand_composite(op, args, kwargs)
        if self.is_autocasting and _may_cast_parts(op, self.device):
            with contextlib.suppress(Untraceable, RuntimeError):
                return self._in_parts(op, args, kwargs)
        try:
            metas = self._run_on_meta(op, args, kwargs)
        except RuntimeError as error:
            return self._on_constants(op, args, kwargs, error)
        if not _tensors_in(metas):
            return self._on_constants(op, args, kwargs, None)
        if own:
            with self:
                results = own(*args, **kwargs)
            if results is IN_PYTORCH:
                return self._wrap_node(op, args, kwargs, metas, False)
            if results is not NotImplemented:
                return self._laid_out(results, metas, args)
        if self._has_rule(op, args, kwargs, metas):
            return self._wrap_node(op, args, kwargs, metas, True)
        if _is_composite(op):
            return self._expand_composite(op, args, kwargs)
        if (results := self._try_pytorchs_decomposition(op, args, kwargs, metas)) is not None:
            return results
        return self._wrap_node(op, args, kwargs, metas, False)

    def _in_parts(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs a composite operation's own definition. Autocast applies to its parts."""
        first = len(self.tape.nodes)
        with torch.overrides.enable_reentrant_dispatch(), without_autograd(), self:
            results = op._op_dk(COMPOSITE, *args, **kwargs)
        if not self._have_rules(first):
            raise Untraceable(f"a trace cannot tell the shapes in {op._opname}")
        return results

    def _expand_composite(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """If a part has no rule, PyTorch runs the whole, which may choose its parts by autograd."""
        try:
            return self._in_parts(op, args, kwargs)
        except (Untraceable, RuntimeError):
            with contextlib.suppress(RuntimeError):
                if _tensors_in(metas := self._run_on_meta(op, args, kwargs)):
                    return self._wrap_node(op, args, kwargs, metas, False)
            raise

    def _have_rules(self, first: int) -> bool:
        return all(node.has_rule or node.results[0].is_constant for node in self.tape.nodes[first:])

    def _try_pytorchs_decomposition(self, op: Any, args: Any, kwargs: Any, metas: Any) -> Any:
        """None unless it ends in operations that have rules."""
        if op not in decomposition_table or op.is_view:
            return None
        first = len(self.tape.nodes)
        with contextlib.suppress(Untraceable, Exception):
            with self:
                results = decomposition_table[op](*args, **kwargs)
            # Integers that are computed from floats would be rounded differently.
            steps = (ref.meta for node in self.tape.nodes[first:] for ref in node.results)
            is_rounded = _are_whole(_tensors_in(metas)) and not _are_whole(steps)
            if self._have_rules(first) and not is_rounded:
                return self._laid_out(results, metas, args)
        return None

    def _laid_out(self, results: Any, metas: Any, args: Any) -> Any:
        """A decomposition's results, with the types, strides and aliasing of the operation's."""
        operands = [self.slot_of(tensor).meta for tensor in _tensors_in(args)]
        found = iter(_tensors_in(results))

        def lay_out(meta: Any) -> Any:
            if meta is None:
                return None
            result = next(found)
            if any(_same_storage(meta, operand) for operand in operands):
                return result
            with self:
                result = result.to(meta.dtype)
            ref = self._operand(result)
            if ref.meta.shape != meta.shape:
                raise AssertionError(f"its decomposition gives {ref.meta.shape}, not {meta.shape}")
            return self.wrap(Slot(ref, meta))

        return mapped(lay_out, metas)

    def _run_on_meta(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def as_meta(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return self.slot_of(leaf).meta
            if isinstance(leaf, torch.device):
                if not _is_usable(leaf, self.device):
                    raise Untraceable(f"it uses the device {leaf}")
                return torch.device("meta")
            return leaf.node.hint if isinstance(leaf, SYMBOLIC) else leaf

        named = mapped(as_meta, kwargs)
        if not _tensors_in((args, kwargs)):
            named["device"] = "meta"
        with _disable_current_modes():
            return op(*mapped(as_meta, args), **named)

    def _on_constants(self, op: Any, args: Any, kwargs: Any, error: Exception | None) -> Any:
        """Runs an operation whose result needs the entries, which only constants have."""
        if not all(self._operand(tensor).is_constant for tensor in _tensors_in((args, kwargs))):
            if op is aten._local_scalar_dense.default or error is None:
                raise Untraceable("it reads the entries of a tensor in Python")
            if torch.Tag.dynamic_output_shape in op.tags:
                raise Untraceable(f"the shape of the result of {op._opname} depends on the data")
            if isinstance(error, NotImplementedError) or "meta tensor" in str(error):
                raise Untraceable(f"{op._opname} needs the entries of its operands")
            raise error

        def as_real(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return entries_of(self._operand(leaf))
            return leaf.node.pinned() if isinstance(leaf, SYMBOLIC) else leaf

        results = op(*mapped(as_real, args), **mapped(as_real, kwargs))
        return mapped(lambda x: self.fresh(literal(x)) if torch.is_tensor(x) else x, results)

    def _has_rule(self, op: Any, args: Any, kwargs: dict[str, Any], metas: Any) -> bool:
        tensors = [self.slot_of(x).meta for x in _tensors_in((args, kwargs))] + _tensors_in(metas)
        found = rule_for(op, {tensor.dtype for tensor in tensors})
        return bool(found and (found.accepts is None or found.accepts(*args, **kwargs)))

    def record(self, definition: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Adds a call of a primitive."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            metas = self._run_on_meta(definition, args, kwargs)
            has_rule = self._has_rule(definition, args, kwargs, metas)
            return self._wrap_node(definition, args, kwargs, metas, has_rule)

    def _wrap_node(self, op: Any, args: Any, kwargs: Any, metas: Any, has_rule: bool) -> Any:
        is_view = getattr(op, "is_view", False) and _same_storage(
            _tensors_in(metas)[0], self.slot_of(args[0]).meta
        )
        if is_view and op not in VIEWS:
            raise Untraceable(f"it calls {op._opname}, which depends on the layout in memory")
        operands = mapped(self._operand, args)
        refs = self._add_node(op, operands, mapped(self._operand, kwargs), metas, has_rule)
        if not has_rule and self.device.type == "cuda" and refs[0].node is not None:
            on_host = [self._operand(x) for x in _tensors_in((args, kwargs)) if x.is_cpu]
            refs[0].node.on_host = frozenset(on_host + refs * (self._result_device is CPU))
        if not is_view:
            made = iter(refs)
            return mapped(lambda meta: None if meta is None else self.fresh(next(made)), metas)
        parent = self.slot_of(args[0])
        if operands[0] is not parent.ref:
            parent = Slot(operands[0], parent.meta, parent, parent.ref, aten.detach.default)
        return self.wrap(Slot(refs[0], metas, parent, operands[0], op, operands[1:]))

    def _operand(self, leaf: Any) -> Any:
        """An argument as a tape holds it."""
        if isinstance(leaf, torch.Tensor):
            ref = self.read(self.slot_of(leaf))
            if ref.requires_grad and not torch.is_grad_enabled():
                (ref,) = self._add_node(aten.detach.default, (ref,), {}, ref.meta, True)
            return ref
        if isinstance(leaf, SYMBOLIC):
            return leaf.node.formula if isinstance(leaf, torch.SymInt) else leaf.node.pinned()
        return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

    def _as_symbolic(self, leaf: Any) -> Any:
        if not isinstance(leaf, Formula):
            return leaf
        return symbolic_size(self.tape, leaf.hint, leaf.kind, *leaf.operands)

    def _add_node(self, op: Any, args: Any, kwargs: Any, metas: Any, has_rule: bool) -> list[Ref]:
        everything = list(leaves((args, kwargs)))
        operands = [leaf for leaf in everything if isinstance(leaf, Ref)]
        formulas = [leaf for leaf in everything if isinstance(leaf, Formula)]
        results = _tensors_in(metas)
        if any(one.numel() == 0 for one in [*results, *(ref.meta for ref in operands)]):
            self._pin(operands, formulas)
            if not any(one.numel() for one in results):
                return [literal(torch.empty(one.shape, dtype=one.dtype)) for one in results]
            has_rule = has_rule and op is aten.cat.default
        node = Node(op, args, kwargs, has_rule, running_module(), self.checkpoint or self._region())
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()) or hasattr(
            op, "is_random"
        )
        is_symbolic = bool(formulas) or any(ref.is_symbolic for ref in operands)
        is_constant = not (is_symbolic or is_random) and all(ref.is_constant for ref in operands)
        is_folded = is_constant and (
            not has_rule or (all(ref.is_folded for ref in operands) and all(map(is_small, results)))
        )
        passes_gradient = op is not aten.detach.default and any(x.requires_grad for x in operands)
        node.operands = operands
        for meta in results:
            has_gradient = passes_gradient and (meta.is_floating_point() or meta.is_complex())
            node.results.append(Ref(meta, node, has_gradient, is_symbolic, is_constant, is_folded))
        self.tape.nodes.append(node)
        return node.results

    def _region(self) -> int:
        """The number of the region of non-reentrant checkpointing, which sets hooks, or 0."""
        hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
        if hooks == self.outer_hooks:
            return 0
        if getattr(hooks[0], "__module__", "") != "torch.utils.checkpoint":
            raise Untraceable("it sets hooks on saved tensors")
        return int(vars(hooks[0]).setdefault("region", len(self.tape.nodes) + 1))

    def _pin(self, refs: list[Ref], formulas: list[Formula]) -> None:
        extents = [
            Formula("extent", (ref, axis), extent)
            for ref in refs
            if ref.is_symbolic
            for axis, extent in enumerate(ref.meta.shape)
        ]
        self.tape.guards.update({(one, "==", one.hint): None for one in extents + formulas})


def without_autograd() -> Any:
    return torch._C._AutoDispatchBelowADInplaceOrView()


def _is_usable(other: Any, device: Any) -> bool:
    """Whether a trace for `device` can have tensors on the other."""
    if other.type == device.type == "cuda":
        return bool(
            device.index == (torch.cuda.current_device() if other.index is None else other.index)
        )
    return other.type in (device.type, "cpu")


def require_plain(tensor: Any, device: Any) -> None:
    if not _is_usable(tensor.device, device):
        raise Untraceable(f"it has a tensor on the device {tensor.device}")
    if torch.nn.parameter.is_lazy(tensor):
        raise Untraceable("it has a lazy parameter")
    is_special = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    is_special &= type(tensor) is not FileTensor
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or is_special:
        raise Untraceable("it has a tensor that is not a dense array")
