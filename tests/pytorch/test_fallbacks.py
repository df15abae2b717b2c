"""What `tw.compile` leaves to PyTorch gives PyTorch's answer, and one notice."""

import logging
import os
import random
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilewise as tw
from compiled import Does, assert_same, compilations, gradients, heavy_operations, twins, unet

X = torch.randn(3, 2, 5, 6, generator=torch.Generator().manual_seed(0))
LOG = []


def around(function, **parts):
    """A module whose part `middle` is `function`."""
    torch.manual_seed(0)
    layers = {"first": nn.Conv2d(2, 2, 3, padding=1), "last": nn.Conv2d(2, 2, 1)}
    middle = Does(function, inner=nn.Conv2d(2, 2, 1), **parts)
    return Does(lambda self, x: self.last(self.middle(self.first(x))), middle=middle, **layers)


def notices_of(use, module):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module = assert_same(use, module)
    assert {one.filename for one in caught if one.category is tw.Notice} <= {__file__}
    return module, [str(one.message) for one in caught if one.category is tw.Notice]


def steps(module):
    random.seed(0)
    np.random.seed(0)
    LOG.clear()
    for step in range(7):
        (y := module(X * (-1) ** step + step % 3 - 1)).square().mean().backward()
        yield y, gradients(module), list(LOG)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, dy: -dy)


reverse = Reverse.apply


def hooked(self, x):
    x.register_hook(lambda dx: dx * 2)
    return self.inner(x)


def counting(self, x):
    self.calls += 1
    return self.inner(x) * self.calls


def logging_entries(self, x):
    LOG.append(x.mean().detach())
    return self.inner(x)


def slope(self, x):
    return torch.autograd.grad(self.inner(x).square().sum(), x, create_graph=True)[0]


OWN_CODE = {
    "reads the entries": lambda self, x: self.inner(x) if x.mean() > 0 else -self.inner(x),
    "reads the entries of a": lambda self, x: self.inner(x) * self.inner.bias.tolist()[0],
    "depends on the data": lambda self, x: self.inner(x) + x[x > 0].mean(),
    "Reverse has a backward": lambda self, x: self.inner(reverse(x)),
    "hook on a gradient": hooked,
    "random numbers": lambda self, x: self.inner(x) * random.random(),
    "draws random": lambda self, x: self.inner(x) * np.random.rand(),
    "in Python or NumPy": lambda self, x: self.inner(x) * self.generator.random(),
    "reads the clock": lambda self, x: self.inner(x) * (time.time() > 0),
    "opens a file": lambda self, x: self.inner(x) * len(Path(__file__).read_text()[:2]),
    "looks at a file": lambda self, x: self.inner(x) * os.path.exists(__file__),
    "advances an iterator": lambda self, x: self.inner(x) * next(self.counter),
    "change with each call": counting,
    "keeps a tensor": logging_entries,
    "layout in memory": lambda self, x: self.inner(x.as_strided(x.shape, (60, 30, 1, 5))),
}


@pytest.mark.parametrize("reason", OWN_CODE)
def test_untraceable_code_runs_as_it_is_around_compiled_children(reason):
    state = {"calls": 0, "generator": np.random.default_rng(0), "counter": iter([2, 1, 3] * 3)}
    module = around(OWN_CODE[reason], **state)
    module, notices = notices_of(steps, module)
    (notice,) = notices
    assert reason in notice
    assert "the code of middle (Does)" in notice
    assert heavy_operations(lambda: module(X).sum().backward()) == set()


class Double(torch.autograd.Function):
    forward = staticmethod(lambda x, factor=2: x * factor)
    setup_context = staticmethod(lambda context, inputs, output: None)


def passing_through(self, x):
    y, same, bias = checkpoint(
        lambda x, b: (x * b[0], x, b), x, self.inner.bias, use_reentrant=True
    )
    return self.inner(y + same) * bias[1]


@pytest.mark.parametrize(
    "function", [passing_through, lambda self, x: self.inner(x) * Double.apply(x.detach())]
)
def test_functions_that_need_no_backward_of_their_own_are_compiled(function):
    assert notices_of(steps, around(function))[1] == []


def test_each_call_prints_and_logs(capsys, caplog):
    for show in (print, logging.getLogger("net").warning):
        module = around(lambda self, x, show=show: show("called") or self.inner(x))
        _, (notice,) = notices_of(steps, module)
        assert "prints or logs" in notice
    assert capsys.readouterr().out.count("called") == caplog.text.count("called") == 14


def test_an_environment_variable_is_watched(monkeypatch):
    def use(module):
        for scale in "112":
            monkeypatch.setenv("SCALE", scale)
            yield module(X)

    module = Does(lambda _, x: x * int(os.environ["SCALE"]))
    assert compilations(assert_same(use, module)) == 2


def test_an_operation_without_a_rule_runs_by_itself():
    def function(self, x):
        # Near their poles, these would magnify rounding.
        x = x.abs() + 1
        return self.inner(x.lgamma()).median(1, True)[0] + x.digamma().tanh()

    module, notices = notices_of(steps, around(function))
    assert notices == [
        "PyTorch runs part of Does:\n"
        + "\n".join(
            f"  {name} in middle (Does), which has no rule for this call"
            for name in ("lgamma", "median", "digamma")
        )
    ]
    assert heavy_operations(lambda: module(X).sum().backward()) == set()
    assert compilations(module) == 1


def test_statistics_are_updated_around_an_operation_without_a_rule():
    def use(module):
        return list(steps(module)), module.state_dict()

    notices_of(use, around(lambda self, x: self.norm(self.norm(x).erfc()), norm=nn.BatchNorm2d(2)))


def test_a_gradient_inside_the_module():
    _, notices = notices_of(steps, around(slope))
    assert "takes a gradient itself" in notices[0]


def test_hooks_on_parts_run_on_each_call_until_they_are_removed():
    def use(module):
        seen = []
        module(X)
        handles = [
            module.middle.inner.register_forward_hook(lambda _, x, y: seen.append(y) or y * 2),
            module.middle.register_full_backward_hook(lambda _, dx, dy: seen.append(dy[0])),
        ]
        yield from steps(module)
        for handle in handles:
            handle.remove()
        yield seen, module(X)

    module, notices = notices_of(use, around(lambda self, x: self.inner(x)))
    assert "since it has a hook" in notices[0]
    assert module.forward._entries[0].program is not None


def test_a_second_derivative_with_dropout_and_spectral_norm():
    torch.manual_seed(0)
    linear = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6, bias=False))
    module = tw.compile(nn.Sequential(linear, nn.Dropout(), nn.Softplus(), nn.BatchNorm2d(2)))
    x = X.clone().requires_grad_()
    y = module(x).pow(3).sum()
    (expected,) = torch.autograd.grad(y, x, retain_graph=True)
    with pytest.warns(tw.Notice, match="create_graph=True"):
        (found,) = torch.autograd.grad(y, x, create_graph=True)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert module[3].num_batches_tracked == 1


def test_a_gradient_penalty():
    def use(module):
        x = X.clone().requires_grad_()
        (found,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
        found.square().sum().backward()
        return found, x.grad, module.first.weight.grad

    notices_of(use, around(lambda self, x: self.inner(x.tanh())))


def test_an_argument_that_changes_with_each_call_stops_the_compiling():
    module = Does(lambda self, x, time: self.layer(x * time), layer=nn.Conv2d(2, 2, 1))
    module, notices = notices_of(lambda module: [module(X, step / 9) for step in range(9)], module)
    assert compilations(module) == 4
    assert len(notices) == 1


def test_a_lazy_module_is_compiled_once_it_has_its_shapes():
    module = tw.compile(nn.Sequential(nn.LazyConv2d(3, 1), nn.Tanh()))
    with pytest.warns(tw.Notice):
        module(X)
    torch.testing.assert_close(module(X), nn.Conv2d.forward(module[0], X).tanh())
    assert compilations(module) == 1


def test_pytorchs_own_transforms_see_the_modules_code():
    def use(module):
        return torch.func.vmap(module)(X[None]), torch.func.jvp(module, (X,), (X,))

    _, notices = notices_of(use, around(lambda self, x: self.inner(x)))
    assert "torch.func" in notices[0]


def test_flops_are_counted_as_without_compiling():
    x, counts = torch.randn(2, 4, 8, 8, 8), []
    plain, module = twins(unet())
    with pytest.warns(tw.Notice, match="while PyTorch counts FLOPs"):
        for one in (plain, module):
            with FlopCounterMode(display=False) as counter:
                one(x).sum().backward()
            counts.append(counter.get_total_flops())
    assert counts[1] == counts[0] > 0
    assert heavy_operations(lambda: module(x)) == set()
