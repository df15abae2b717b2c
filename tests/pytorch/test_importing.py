"""Whole modules: their state dicts, modes, inputs and losses, and what is refused."""

import copy
import random
import re
import sys
from pathlib import Path

import monai
import numpy as np
import pytest
import torch
from driver import launch, output_of, python
from parity import NETWORKS, distance
from torch import nn

import tilewise as tw
from compiled import Does

X = torch.randn(4, 2, 6, 6, generator=torch.Generator().manual_seed(0))
LABELS = (X[:, 0] > 0).long() + (X[:, 1] > 1)
QUIET = {"progress": False}


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 1)
    )


def available(name):
    try:
        NETWORKS[name]()
    except OSError as error:
        pytest.skip(f"the pretrained weights cannot be fetched: {error}")


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("names", ["UNet BasicUNet SegResNet DynUNet", "resnet18 distilgpt2"])
def test_published_networks_follow_pytorch(names, ranks):
    for name in names.split():
        available(name)
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    text = output_of(
        launch([*launcher, sys.executable, Path(__file__).with_name("parity.py"), *names.split()])
    )
    assert text.count(f"on {ranks} rank(s)") == len(names.split())


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (nn.CrossEntropyLoss(label_smoothing=0.1), LABELS),
        (
            monai.losses.DiceCELoss(to_onehot_y=True, softmax=True, include_background=False),
            LABELS[:, None],
        ),
        (monai.losses.FocalLoss(), (X[:, [0, 1, 0]] > 0).float()),
        (nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0)), X[:, [0, 1, 0]].sigmoid()),
        (nn.SmoothL1Loss(), X[:, [0, 1, 0]]),
        (nn.CrossEntropyLoss(reduction="sum"), LABELS),
        (
            nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9]), ignore_index=255),
            LABELS.where(X[:, 0] < 1, 255),
        ),
        (monai.losses.DiceLoss(to_onehot_y=True, softmax=True, batch=True), LABELS[:, None]),
        (nn.functional.cross_entropy, LABELS),
        (lambda output, y: ((output[:, 0] - 1) ** 2 * ~y).sum() / (~y).sum(), LABELS > 0),
    ],
)
def test_pytorchs_losses_and_adam(loss, y):
    module = network()
    model = tw.from_torch(module, X)
    optimizer, expected = torch.optim.AdamW(module.parameters(), 0.02), []
    for _ in range(4):
        optimizer.zero_grad()
        (value := loss(module(X), y)).backward()
        optimizer.step()
        expected.append(value.item())
    history = model.fit(
        X, y, loss=loss, metrics={"again": loss}, optimizer=tw.AdamW(0.02), epochs=4, **QUIET
    )
    assert history.losses == pytest.approx(expected, 1e-5)
    assert history.train[-1]["again"] == pytest.approx(history.losses[-1], 1e-6)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loss_that_cannot_be_traced_runs_in_pytorch(ranks):
    script = """
        import pytest, torch, tilewise as tw
        torch.manual_seed(0)
        module = torch.nn.Conv2d(2, 1, 3, padding=1)
        x, y = torch.randn(5, 2, 6, 6), torch.randn(5, 1, 6, 6)
        def loss(output, target):
            errors = (output - target)[target > 0].abs()
            return errors.median() + errors.mean() * (2 if errors.max().item() > 1 else 1)
        model = tw.from_torch(module, x[:3], split={"height": tw.ranks()})
        optimizer, expected = torch.optim.SGD(module.parameters(), 0.1), []
        for part in [slice(3), slice(3, 5)] * 2:
            optimizer.zero_grad()
            (value := loss(module(x[part]), y[part])).backward()
            optimizer.step()
            expected.append(value.item())
        with pytest.warns(tw.Notice, match="PyTorch computes loss on whole tensors"):
            history = model.fit(x, y, loss=loss, optimizer=tw.SGD(0.1), epochs=2, shuffle=False)
            found = model.evaluate(x, y, batch_size=5)["loss"]
        assert history.losses == pytest.approx(expected, 1e-5)
        assert found == pytest.approx(loss(module(x), y).item(), 1e-5)
    """
    output_of(python(script, ranks))


def test_an_error_in_such_a_loss_reaches_the_caller():
    def loss(output, target):
        if target.max() > 1:
            raise KeyError("too great")
        return output.mean()

    with pytest.warns(tw.Notice), pytest.raises(KeyError, match="too great"):
        tw.from_torch(network(), X).fit(X, LABELS, loss=loss, **QUIET)


class Masked(nn.Module):
    def forward(self, output, y):
        return (output[:, 0].square() * (y > 0)).sum() / (y > 0).sum()


@pytest.mark.parametrize(
    ("loss", "is_mean"),
    [
        (nn.CrossEntropyLoss(), True),
        (monai.losses.DiceCELoss(to_onehot_y=True, softmax=True), True),
        (nn.CrossEntropyLoss(reduction="sum"), False),
        (monai.losses.DiceLoss(to_onehot_y=True, softmax=True, batch=True), False),
        (Masked(), False),
    ],
)
def test_only_a_mean_over_samples_runs_in_micro_batches(loss, is_mean):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 32, 1), nn.Tanh(), nn.Conv2d(32, 3, 1))
    x = torch.randn(16, 2, 128, 128)
    y = (x[:, :1] > 0).long() if "Dice" in str(loss) else (x[:, 0] > 0).long()
    model = tw.from_torch(module, x, threads=1)
    whole = model.plan(1).report
    limit = whole["overhead_bytes"] + whole["planned_bytes"] // 3
    settings = {"loss": loss, "optimizer": tw.SGD(1e-6), "memory_limit": limit, **QUIET}
    if not is_mean:
        # A trace rules out running out of core, which is exact for any loss.
        with pytest.raises(tw.InputError, match="memory"):
            model.fit(x, y, trace="trace.json", **settings)
    assert model.fit(x, y, **settings).losses == pytest.approx([loss(module(x), y).item()], 1e-5)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("dropout", "axes"), [(nn.Dropout, ()), (nn.Dropout2d, (2, 3))])
def test_dropout_keeps_both_modes(dropout, axes, in_place):
    module = nn.Sequential(nn.ReLU(), dropout(0.25, in_place)).eval()
    ones = np.ones((64, 16, 2, 2), np.float32)
    model = tw.from_torch(module, ones)
    assert not module.training
    assert (model.predict(ones) == 1).all()

    def is_whole(output, _):
        """0 where each channel is kept or dropped as a whole."""
        mean = tw.layers.Reshape(tw.layers.ChannelwiseMean(output), dims=(16, 1, 1))
        return tw.layers.L2Norm2(output - tw.layers.Tessellate(mean, hint_layer=output))

    (figures,) = model.fit(ones, ones, loss="mse", metrics={"spread": is_whole}, **QUIET).train
    assert figures["loss"] == pytest.approx(1 / 3, 0.15)
    assert (figures["spread"] < 1e-9) == bool(axes)


def test_the_state_dict_has_tied_frozen_unused_and_counting_entries():
    inner = network()
    inner[0].weight.requires_grad_(False)
    module = Does(
        lambda self, x: self.inner(x.flip(1)[:, self.order]),
        inner=inner,
        alias=inner[3],
        unused=nn.Linear(2, 2),
    )
    module.add_module("with space", inner[1])
    module.register_buffer("order", torch.tensor([1, 0]))
    before = copy.deepcopy(module.state_dict())
    model = tw.from_torch(module, X[:1].numpy())
    model.fit(X, LABELS, loss="cross_entropy", **QUIET)
    model.save("saved")

    state = tw.load("saved").state_dict()
    assert [(k, v.dtype, v.shape) for k, v in state.items()] == [
        (k, v.dtype, v.shape) for k, v in before.items()
    ]
    same = {key for key in state if torch.equal(state[key], before[key])}
    assert same == {"order", "inner.0.weight", "unused.weight", "unused.bias"}
    assert state["inner.1.num_batches_tracked"] == 4
    assert all(torch.equal(values, before[key]) for key, values in module.state_dict().items())
    module.load_state_dict(state)
    assert distance(model.predict(X), module.eval()(X)) < 1e-5

    model.load_state_dict(before)
    assert all(torch.equal(values, before[key]) for key, values in model.state_dict().items())
    for one in (model, module):
        one.load_state_dict(before | {"order": torch.tensor([0, 1])})
    assert distance(model.predict(X), module(X)) < 1e-5


def test_the_counter_of_a_settled_batch_norm_loads():
    module = network()
    module[1].eval()
    model = tw.from_torch(module, X)
    model.load_state_dict(module.state_dict() | {"1.num_batches_tracked": torch.tensor(7)})
    assert model.state_dict()["1.num_batches_tracked"] == 7


def test_a_checkpoint_of_fit_gives_the_state_dict():
    module = network()
    model = tw.from_torch(module, X)
    model.fit(X, LABELS, loss="dice", epochs=2, checkpoint_dir="run", **QUIET)
    module.load_state_dict(tw.load("run").state_dict())
    assert module[1].num_batches_tracked == 2
    assert distance(model.predict(X), module.eval()(X)) < 1e-5


def test_several_inputs_and_outputs():
    module = Does(lambda self, a, b: {"none": None, "sum": a + b[:, None], "rest": (a * 2, a * 3)})
    for example in ((X, X[:, 0]), {"b": X[:, 0], "a": X}):
        assert distance(tw.from_torch(module, example).predict(example), X + X[:, :1]) == 0
    assert distance(tw.from_torch(module, example, output="rest").predict(example), X * 2) == 0
    with pytest.raises(ValueError, match=r"'logits'.*keys \['none', 'sum', 'rest'\]"):
        tw.from_torch(module, example, output="logits")


def test_a_transformer_with_a_mask():
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    module = transformers.BertForSequenceClassification(config).eval()
    batch = {
        "input_ids": torch.randint(20, (3, 5)),
        "attention_mask": torch.ones(3, 5).tril(2).long(),
    }
    model = tw.from_torch(module, batch)
    assert distance(model.predict(batch), module(**batch).logits) < 1e-5
    with pytest.raises(ValueError, match=r"'input_ids' holds 2[0-9], but"):
        model.predict(batch | {"input_ids": batch["input_ids"] % 10 + 20})


def test_all_unsupported_operations_are_listed_with_their_modules():
    module = nn.Sequential(
        nn.Conv2d(2, 2, 1),
        nn.Sequential(Does(lambda _, x: x.median(1, True).values)),
        Does(lambda _, x: torch.lgamma(x)),
        Does(lambda _, x: torch.lgamma(x).relu()),
    )
    with pytest.raises(tw.UnsupportedError) as caught:
        tw.from_torch(module, X)
    assert str(caught.value).splitlines()[1:] == [
        "  median in 1.0 (Does)",
        "  lgamma in 2 (Does), 3 (Does)",
    ]


ACROSS_SAMPLES = [
    lambda _, x: x - x.mean(0),
    lambda _, x: x.softmax(0),
    lambda _, x: x.flip(0),
    lambda _, x: x + x[:1],
    lambda _, x: x.roll(1, 0),
    lambda _, x: (x.flatten(1) @ x.flatten(1).T).sum(1),
    lambda _, x: x / x.shape[0] ** 0.5,
    lambda _, x: x + torch.arange(len(x)).view(-1, 1, 1, 1),
    lambda self, x: x * 2 if self.training else x,
]


@pytest.mark.parametrize("function", ACROSS_SAMPLES)
def test_each_mini_batch_gets_what_pytorch_gives_it(function):
    module, x = Does(function), torch.cat([X, X.sin()])
    found = tw.from_torch(module, X[:3]).predict(x)
    assert distance(found, torch.cat([*map(module.eval(), x.split(3))])) < 1e-6


def remember(self, x):
    self.total += x.amax((1, 2, 3)).sum()
    return x


def recall(self, x):
    self.last = x if self.last is None else self.last + x
    return self.last


def count(self, x):
    self.calls += 1
    return x


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda _, x: torch.cat([x, x]), "samples along its first axis"),
        (lambda _, x: x.transpose(0, 1), "samples along its first axis"),
        (lambda _, x: x if x.sum() > 0 else -x, "reads the entries"),
        (lambda _, x: x[x > 0], "depends on the data"),
        (lambda _, x: x * random.random(), "random numbers in Python"),
        (remember, "changes 'total' in evaluation"),
        (recall, "an earlier call has stored"),
        (count, "each call changes an attribute"),
    ],
)
def test_what_a_model_cannot_hold_is_refused(function, text):
    module = Does(function, last=None, calls=0)
    module.register_buffer("total", torch.zeros(()))
    with pytest.raises(tw.UnsupportedError, match=text):
        tw.from_torch(module, X)
    assert (module.last, module.calls, module.total) == (None, 0, 0)


def test_random_numbers_differ_from_sample_to_sample():
    model = tw.from_torch(Does(lambda _, x: torch.randn_like(x)), X[:2])
    found = model.predict(X)
    assert len(np.unique(found)) > 0.99 * found.size


def test_samples_of_other_sizes_also_without_pytorch():
    torch.manual_seed(0)
    module = monai.networks.nets.BasicUNet(2, 2, 3, features=(4,) * 6)
    model = tw.from_torch(module, torch.zeros(2, 2, 32, 32))
    model.save("saved")
    even, odd = torch.randn(3, 2, 48, 64), torch.randn(1, 2, 35, 33)
    for one, x in [(tw.load("saved"), even), (model, even), (model, odd)]:
        assert distance(one.predict(x), module.eval()(x)) < 1e-4
    # The decoder pads odd sizes, which the saved calls do not.
    with pytest.raises(tw.InputError, match="cannot take a mini-batch of"):
        tw.load("saved").predict(odd)
    y = (odd[:, 0] > 0).long()
    losses = model.fit(odd, y, loss=nn.CrossEntropyLoss(), **QUIET).losses
    assert losses == pytest.approx([nn.functional.cross_entropy(module(odd), y).item()], 1e-5)


def test_a_submodules_output_has_its_name():
    module = network().eval()
    tw.from_torch(module, X).save("saved")
    assert distance(tw.load("saved", layer="1").predict(X), module[:2](X)) < 1e-5


def test_a_loss_takes_all_results_and_trains_what_it_reaches():
    def heads(self, x):
        hidden = self.body(x)
        return (
            {"main": hidden, "extra": [self.a(hidden).mean(), self.b(hidden)]}
            if self.training
            else hidden
        )

    def loss(results, y):
        return nn.functional.cross_entropy(results["main"], y) + results["extra"][0] ** 2

    module = Does(heads, body=network(), a=nn.Conv2d(3, 1, 1), b=nn.Conv2d(3, 1, 1))
    model = tw.from_torch(module, X)
    with pytest.raises(tw.UnsupportedError, match=r"would not train 'a\.bias'"):
        model.fit(X, LABELS, loss="cross_entropy")
    model.fit(X, LABELS, loss=loss, optimizer=tw.AdamW(0.1, weight_decay=0.5), **QUIET)
    loss(module(X), LABELS).backward()
    torch.optim.AdamW(module.parameters(), 0.1, weight_decay=0.5).step()
    model.save("saved")
    torch.testing.assert_close(
        tw.load("saved").state_dict(), module.state_dict(), rtol=1e-4, atol=1e-4
    )


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 1)
    backward = staticmethod(lambda _, dy: -dy)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, dy):
        return 3 * context.saved_tensors[0] ** 2 * dy


def doubled(x):
    x.register_hook(lambda dx: dx * 2)
    return x


@pytest.mark.parametrize("function", [Reverse.apply, Cube.apply, doubled])
def test_a_hand_written_gradient_is_imported(function):
    module = nn.Sequential(nn.Conv2d(2, 2, 1), Does(lambda _, x: function(x)))
    tw.from_torch(module, X).save("saved")
    model = tw.load("saved")
    model.fit(X, X, loss="mse", optimizer=tw.SGD(0.1), **QUIET)
    nn.functional.mse_loss(module(X), X).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    torch.testing.assert_close(model.state_dict(), module.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_hook_on_gradients_is_refused():
    module = network()
    module[0].weight.register_hook(lambda gradient: gradient * 0)
    with pytest.raises(tw.UnsupportedError, match=r"0\.weight has a hook"):
        tw.from_torch(module, X)


def test_wrong_shapes_and_types_are_named():
    with pytest.raises(TypeError, match=r"float64.*float32"):
        tw.from_torch(network(), X.double())
    with pytest.raises(TypeError, match="bfloat16"):
        tw.from_torch(network().bfloat16(), X)
    model = tw.from_torch(network(), X)
    with pytest.raises(ValueError, match=re.escape("(4, 2, 6), but the model takes (N, 2, 6, 6)")):
        model.predict(X[..., 0])
    with pytest.raises(ValueError, match=re.escape("mini-batch of (4, 1, 6, 6) in 0 (Conv2d)")):
        model.predict(X[:, :1])


def test_ranks_agree_on_weights_and_on_monais_random_transforms():
    script = """
        import numpy as np, monai, torch, tilewise as tw
        from monai import transforms
        torch.manual_seed(tw.rank())
        model = tw.from_torch(torch.nn.Conv3d(1, 2, 3, padding=1), torch.zeros(1, 1, 4, 4, 4))
        scans = np.random.default_rng(0).normal(size=(3, 1, 9, 9, 9)).astype("f4")
        crop = transforms.RandSpatialCropd(["image", "label"], 4)
        items = [{"image": x, "label": x > 0} for x in scans]
        data = monai.data.Dataset(items, transforms.Compose(crop))
        history = model.fit(data, loss="dice", epochs=2, split={"depth": tw.ranks()})
        np.save(f"{tw.ranks()}.npy", history.losses) if tw.rank() == 0 else None
    """
    for ranks in (1, 2):
        output_of(python(script, ranks))
    np.testing.assert_allclose(np.load("1.npy"), np.load("2.npy"), 1e-5)
