"""`tw.compile` in a user's own loop: the module behaves as it did, and the engine does the work."""

import collections
import copy
import dataclasses
import gc
import inspect
import io
import math
import pickle
import threading
import weakref

import monai
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import tilewise as tw
from compiled import Does, assert_same, compilations, gradients, heavy_operations, twins

pytestmark = pytest.mark.filterwarnings("error::tilewise.Notice")
X = torch.randn(3, 2, 5, 6, generator=torch.Generator().manual_seed(0))


def small(norm=nn.BatchNorm2d):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), norm(4), nn.ReLU(True), nn.Conv2d(4, 2, 1))


def train(module, steps=3, x=X):
    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        (y := module(x)).square().mean().backward()
        optimizer.step()
    return y, module.state_dict()


def test_training_runs_in_the_engine_and_compiles_once():
    assert_same(train, small())
    module = tw.compile(small())
    train(module)
    assert heavy_operations(lambda: train(module)) == set()
    assert heavy_operations(lambda: train(small())) >= {"convolution"}
    assert compilations(module) == 1


def test_the_module_keeps_its_class_keys_and_signature():
    module = small()
    before = (type(module), list(module.state_dict()), inspect.signature(module.forward))
    assert tw.compile(module) is module
    assert (type(module), list(module.state_dict()), inspect.signature(module.forward)) == before


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    image: torch.Tensor
    scale: float = 1


def test_nested_inputs_outputs_and_keywords():
    def function(self, pair, record, *, extra, flag=False):
        y = self.net(pair.first + pair.second[0]) * record.scale + record.image
        return {
            "y": y,
            "same": y,
            "rest": [None, 3, Record(extra["x"] * flag), Pair(y > 0, pair.first)],
        }

    def use(module):
        for scale in (2, 2, 3):
            found = module(Pair(X, [X + 1]), Record(X * 2, scale), extra={"x": X}, flag=True)
            assert found["same"] is found["y"]
            assert found["rest"][3].second is X
            yield found["y"], found["rest"][:2], vars(found["rest"][2]), found["rest"][3]

    assert compilations(assert_same(use, Does(function, net=small()))) == 2


def test_gradients_accumulate_and_stay_none_where_no_loss_reaches():
    def function(self, x):
        hidden = self.body(x)
        return self.a(hidden), self.b(hidden), self.frozen(hidden).detach()

    def use(module):
        for place in (0, 0, 1):
            outputs = module(X)
            assert [y.requires_grad for y in outputs] == [True, True, False]
            outputs[place].sum().backward()
            yield gradients(module)

    heads = {name: nn.Conv2d(2, 1, 1) for name in ("a", "b", "frozen", "unused")}
    assert_same(use, Does(function, body=small(), **heads))


def test_an_unused_output_with_an_infinite_slope_spoils_no_gradient():
    def use(module):
        module(X)[0].sum().backward()
        return gradients(module)

    assert_same(use, Does(lambda self, x: (y := self.net(x), y.relu().sqrt()), net=small()))


def test_several_forward_passes_await_theirs_and_a_graph_is_retained():
    def use(module):
        x = X.clone().requires_grad_()
        loss = module(module(x)).square().sum() + module(x * 2).sum()
        for retains in (True, True, False):
            loss.backward(retain_graph=retains)
            yield x.grad.clone(), gradients(module)
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()

    assert_same(use, small())


def test_a_parameter_that_changes_before_the_backward_pass_is_an_error():
    module = tw.compile(small())
    y = module(X)
    with torch.no_grad():
        module[3].weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


CHANGES = {
    "eval": lambda m: m.eval(),
    "one part in eval": lambda m: m[1].eval(),
    "frozen": lambda m: m[0].requires_grad_(False),
    "written through data": lambda m: m[0].weight.data.mul_(2),
    "other data": lambda m: setattr(m[0].weight, "data", m[0].weight.data * 2),
    "transposed data": lambda m: setattr(m[0].weight, "data", m[0].weight.data.mT),
    "other parameter": lambda m: setattr(m[3], "bias", nn.Parameter(torch.ones(2))),
    "no bias": lambda m: setattr(m[3], "bias", None),
    "other buffer": lambda m: setattr(m[1], "running_mean", torch.ones(4)),
    "assigned state": lambda m: m.load_state_dict(train(small())[1], assign=True),
    "loaded state": lambda m: m.load_state_dict(train(small())[1]),
    "attribute": lambda m: setattr(m[1], "momentum", 0.7),
    "other layer": lambda m: m.__setitem__(2, nn.Tanh()),
    "another layer": lambda m: m.append(nn.Tanh()),
    "channels last": lambda m: m.to(memory_format=torch.channels_last),
    "there and back": lambda m: m.double().float(),
    "shared memory": lambda m: m.share_memory(),
    "pruned": lambda m: prune.l1_unstructured(m[0], "weight", 0.5),
    "weight norm": lambda m: parametrizations.weight_norm(m[0]),
    "spectral norm": lambda m: parametrizations.spectral_norm(m[0]),
    "spectral norm as a hook": lambda m: nn.utils.spectral_norm(m[0]),
    "hook on a gradient": lambda m: m[0].weight.register_hook(lambda dw: dw * 0),
    "hook on the whole": lambda m: m.register_forward_hook(lambda _, x, y: y * 2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_module_takes_effect(name):
    def use(module):
        yield copy.deepcopy(train(module, 2)[1])
        torch.manual_seed(1)
        CHANGES[name](module)
        yield train(module), gradients(module)

    assert_same(use, small())


SCALE, SETTINGS = 2, {"shift": [1]}


class Configured(nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.config, self.gain0, self.unread = Record(None), 1, 0
        offset = 0
        self.move = lambda x: x + offset

        def set_offset(value):
            nonlocal offset
            offset = value

        self.set_offset = set_offset

    def forward(self, x):
        y = self.move(x * SCALE + SETTINGS["shift"][0]) ** self.power
        return y * self.config.scale * getattr(self, f"gain{0}")


def test_all_that_the_code_reads_is_guarded_and_nothing_else(monkeypatch):
    module = tw.compile(Configured())
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: monkeypatch.setitem(SETTINGS, "shift", [4]),
        lambda: SETTINGS["shift"].insert(0, 5),
        lambda: monkeypatch.setattr(Configured, "power", 2),
        lambda: setattr(module, "power", 3),
        lambda: setattr(module.config, "scale", 0.5),
        lambda: setattr(module, "gain0", -1),
        lambda: module.set_offset(2),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for module.unread in range(2):
            torch.testing.assert_close(module(X), Configured.forward(module, X))
        assert compilations(module) == count


def test_the_cache_is_bounded():
    module = tw.compile(nn.Tanh())
    for size in [*range(1, 18), 17, 2, 1]:
        module(torch.ones(size))
    assert compilations(module) == 18


def test_copies_and_pickles_are_compiled_and_independent():
    module = tw.compile(small())
    module(X)
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    for other in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        torch.load(file, weights_only=False),
    ):
        before = copy.deepcopy(module.state_dict())
        expected = small()
        expected.load_state_dict(before)
        torch.testing.assert_close(train(other), train(expected))
        torch.testing.assert_close(module.state_dict(), before)
        assert compilations(other) == 1


def test_a_module_and_its_inputs_are_freed():
    module, x = tw.compile(small()), X.clone()
    module(x).sum().backward()
    watched = [weakref.ref(module), weakref.ref(x)]
    del module, x
    gc.collect()
    assert [one() for one in watched] == [None, None]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    def use(module):
        with mode():
            outputs = [module(X.clone()) for _ in range(2)]
        assert not outputs[0].requires_grad
        return outputs, train(module)

    assert_same(use, small())


def test_double_precision():
    assert_same(lambda module: train(module.double(), x=X.double()), small(), tolerance=1e-10)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    def use(module):
        for is_on in (True, True, False):
            with torch.autocast("cpu", dtype, is_on):
                y = module(X)
            y.float().square().mean().backward()
            yield y, gradients(module)

    def function(self, x):
        y = self.net(x)
        return torch.einsum("nchw,ndhw->ncd", y, x / 30) + F.mse_loss(y, x)

    assert_same(use, Does(function, net=small()), tolerance=8 * torch.finfo(dtype).eps)


def test_writes_reach_inputs_and_views():
    def function(self, x, other):
        x.relu_()
        y = self.net(x)
        row = y[:, 0]
        y.mT[:, :, ::2] *= 2
        row += 1
        y.diagonal(0, 2, 3).zero_()
        copied = y.mT.contiguous().add_(5)
        other.unsqueeze(0).copy_(row)
        return x, y, row, copied

    def use(module):
        start, other = X.clone().requires_grad_(), torch.zeros(3, 5, 6)
        x = start * 1
        outputs = module(x, other)
        assert outputs[0] is x
        (sum(y.square().sum() for y in outputs) + other.sum()).backward()
        return outputs, other, start.grad, gradients(module)

    assert_same(use, Does(function, net=small()), 1e-3)


def test_tensors_that_the_code_stores_are_those_of_each_call():
    def function(self, x):
        self.features = {"last": (y := self.net(x))}
        self.average = 0.5 * self.average + y.detach().mean()
        self.state = y.detach() if self.state is None else self.state + 1
        return y + self.average + self.state

    def use(module):
        for step in range(4):
            (module(X + step).sum() + module.features["last"].square().sum()).backward()
            yield module.features, module.average, module.state, gradients(module)

    module = Does(function, net=small(), state=None)
    module.register_buffer("average", torch.zeros(()))
    assert compilations(assert_same(use, module)) == 2


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointed_blocks_keep_less(use_reentrant):
    def function(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=use_reentrant) if self.saves else block(x)
        return x

    def use(module):
        module(x := torch.randn(2, 2, 32, 32, requires_grad=True)).sum().backward()
        return x.grad, gradients(module)

    blocks = nn.ModuleList(small(lambda width: nn.GroupNorm(2, width)) for _ in range(3))
    frames = []
    for saves in (False, True):
        module = assert_same(use, Does(function, blocks=blocks, saves=saves), tolerance=1e-3)
        frames.append(module.forward._entries[0].program.stages[0].function.bytes()[0][0])
    assert frames[1] < 0.4 * frames[0]


def test_a_checkpoint_around_a_compiled_module():
    def use(module):
        checkpoint(module, X, use_reentrant=False).square().sum().backward()
        return gradients(module)

    assert_same(use, small(nn.Identity))


DRAWS = {
    "rand": (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "uniform_": (lambda x: x.clone().uniform_(1, 3), 2, 3**-0.5),
    "normal_": (lambda x: x.clone().normal_(2, 3), 2, 3),
    "normal": (lambda x: torch.normal(x, 2), 1, 2),
    "exponential_": (lambda x: x.clone().exponential_(2), 0.5, 0.5),
    "bernoulli": (lambda x: torch.bernoulli(x * 0.2), 0.2, 0.4),
    "bernoulli_": (lambda x: x.clone().bernoulli_(0.2), 0.2, 0.4),
    "randint": (lambda x: torch.randint(2, 5, x.shape), 3, (2 / 3) ** 0.5),
    "randperm": (lambda x: torch.randperm(x.numel()) / x.numel(), 0.5, 12**-0.5),
    "multinomial": (lambda x: torch.stack([x, 4 * x], -1).flatten(0, -2).multinomial(1), 0.8, 0.4),
    "dropout": (lambda x: F.dropout(x, 0.2), 1, 0.5),
    "dropout1d": (lambda x: F.dropout1d(x, 0.2), 1, 0.5),
    "alpha_dropout": (lambda x: F.alpha_dropout(torch.randn_like(x), 0.2, True), 0, 1),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_follow_their_distribution_and_the_seed(name):
    function, mean, deviation = DRAWS[name]
    module, x = tw.compile(Does(lambda _, x: function(x))), torch.ones(100, 100, 2)
    torch.manual_seed(0)
    first, second = module(x), module(x)
    assert (first.dtype, first.shape) == (function(x).dtype, function(x).shape)
    found = [first.float().mean().item(), first.float().std().item()]
    assert found == pytest.approx([mean, deviation], abs=0.05 * deviation)
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    assert torch.equal(module(x), first)


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(6, 4, 2, bidirectional=True, proj_size=3),
        nn.LSTM(6, 4, bias=False, batch_first=True),
        nn.GRU(6, 4, 2, batch_first=True, bidirectional=True),
        nn.RNN(6, 4),
        nn.RNN(6, 4, nonlinearity="relu"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(layer):
    def use(module):
        output, state = module(X[:, 0])
        again, state = module(X[:, 1], state)
        (output.square().sum() + again.sum()).backward()
        return output, again, state, gradients(module)

    assert_same(use, layer)


def test_attention_whose_keys_all_have_the_least_float_follows_the_formula():
    """PyTorch's fused CPU kernel multiplies that gradient by the number of keys."""
    mask = torch.full((5, 5), torch.finfo(torch.float32).min)

    def use(module):
        with sdpa_kernel(SDPBackend.MATH):
            module(x := X.clone().requires_grad_()).square().sum().backward()
        return x.grad

    assert_same(use, Does(lambda _, x: F.scaled_dot_product_attention(x, x, x, mask)))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: F.embedding(i, x[0, 0]), IndexError),
        (lambda x, i: x[:, :, i], IndexError),
        (lambda x, i: F.cross_entropy(x[0, 0, :2, :5], i), IndexError),
        (lambda x, i: 7 // (i - 5), RuntimeError),
        (lambda x, i: F.binary_cross_entropy(i / 4, i * 0.0), RuntimeError),
    ],
)
def test_bad_entries_raise_as_in_pytorch(function, error):
    for module in twins(Does(lambda _, *args: function(*args))):
        module(X, torch.tensor([0, 4]))
        with pytest.raises(error):
            module(X, torch.tensor([0, 5]))


def test_a_bad_call_raises_pytorchs_own_error_and_changes_nothing():
    module = tw.compile(small())
    with pytest.raises(RuntimeError, match="to have 2 channels, but got 1"):
        module(X[:, :1])
    torch.testing.assert_close(train(module), train(small()))
    assert heavy_operations(lambda: module(X)) == set()


def test_a_meta_tensor_of_monai_keeps_its_metadata():
    x = monai.data.MetaTensor(X, meta={"name": "scan"})
    for _ in range(2):
        y = tw.compile(small())(x)
        assert y.meta["name"] == "scan"
        y.sum().backward()
    torch.testing.assert_close(y.as_tensor(), small()(X))


def test_threads_share_a_module():
    module, found = tw.compile(small().eval()), {}
    calls = [
        threading.Thread(
            target=lambda n=n: found.update({n: [module(X[: n % 2 + 1] * n) for _ in range(20)]})
        )
        for n in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, calls))
    for n in range(4):
        torch.testing.assert_close(found[n], [small().eval()(X[: n % 2 + 1] * n)] * 20)


def test_options():
    threads, expected = torch.get_num_threads(), small()(X)
    torch.testing.assert_close(tw.compile(small(), threads=3, exact_convolution=True)(X), expected)
    assert torch.get_num_threads() == threads
    assert 1e-5 < (tw.compile(small(), precision="bf16")(X) - expected).abs().max() < 0.05
    for settings, error in [
        ({"precision": "fp8"}, ValueError),
        ({"threads": 0}, ValueError),
        ({"spilt": {"depth": 2}}, TypeError),
    ]:
        with pytest.raises(error):
            tw.compile(small(), **settings)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        tw.compile(torch.tanh)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    ("kind", "size"), [(nn.Conv2d, 1), (nn.Conv2d, 2), (nn.ConvTranspose2d, 2)]
)
def test_a_value_that_is_not_finite_stays_in_its_group(kind, size, bad):
    def use(module):
        x, gradient = torch.randn(2, 15, 9, 11), torch.randn(2, 20, 1, 1)
        x[1, 7, 4, 10] = gradient[0, 1] = bad
        y = module(x.requires_grad_())
        y.backward(gradient.expand_as(y))
        return [one.nan_to_num(0, 0, 0) for one in (y, x.grad)]

    assert_same(use, kind(15, 20, size, groups=5))
