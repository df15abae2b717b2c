"""Whole modules: their state dicts, modes, inputs and losses, and what is refused."""

import copy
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

X = torch.randn(4, 2, 6, 6, generator=torch.Generator().manual_seed(0))
LABELS = (X[:, 0] > 0).long() + (X[:, 1] > 1)
QUIET = {"progress": False}


class Does(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs, **named):
        return self.function(self, *inputs, **named)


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


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(reduction="sum"),
        nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9])),
        monai.losses.DiceLoss(to_onehot_y=True, softmax=True, batch=True),
    ],
)
def test_a_loss_that_pools_samples_is_refused(loss):
    y = LABELS if isinstance(loss, nn.CrossEntropyLoss) else LABELS[:, None]
    with pytest.raises(tw.UnsupportedError, match="not the mean over its samples"):
        tw.from_torch(network(), X).fit(X, y, loss=loss)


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
    with pytest.raises(ValueError, match="'order' is built into the layers"):
        model.load_state_dict(before | {"order": torch.tensor([0, 1])})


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
        nn.Sequential(Does(lambda _, x: x.sort(1).values), nn.MaxPool2d(2, 1, dilation=2)),
        Does(lambda _, x: torch.lgamma(x)),
        Does(lambda _, x: torch.lgamma(x).relu()),
        nn.BatchNorm2d(2, track_running_stats=False),
    )
    with pytest.raises(tw.UnsupportedError) as caught:
        tw.from_torch(module, X)
    assert str(caught.value).splitlines()[1:] == [
        "  sort in 1.0 (Does)",
        "  max_pool2d_with_indices in 1.1 (MaxPool2d): its windows are dilated",
        "  lgamma in 2 (Does), 3 (Does)",
        "  _native_batch_norm_legit in 4 (BatchNorm2d): it keeps no running statistics for "
        "evaluation",
    ]


def remember(self, x):
    self.total += x.amax((1, 2, 3)).sum()
    return x


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda _, x: x - x.mean(0), "across the samples"),
        (lambda _, x: x.softmax(0), "across the samples"),
        (lambda _, x: x.flip(0), "across the samples"),
        (lambda _, x: x + x[:1], "across the samples"),
        (lambda _, x: x.roll(1, 0), "across the samples|place in the mini-batch"),
        (lambda _, x: x.reshape(2, -1, 36).transpose(0, 1), "cannot trace|across the samples"),
        (lambda _, x: (x.flatten(1) @ x.flatten(1).T).sum(1), "across the samples"),
        (lambda _, x: torch.cat([x, x]), "across the samples"),
        (lambda _, x: x / x.shape[0], "size of the mini-batch"),
        (lambda _, x: x + torch.arange(x.shape[0]).view(-1, 1, 1, 1), "place in the mini-batch"),
        (lambda _, x: x.transpose(0, 1), "samples along its first axis"),
        (lambda _, x: x.view(2, -1), "cannot trace|across the samples"),
        (lambda _, x: x if x.sum() > 0 else -x, "cannot trace"),
        (lambda _, x: x[x > 0], "depends on the data"),
        (lambda _, x: x + torch.randn_like(x), "randn"),
        (lambda _, x: nn.functional.dropout(x), "in evaluation too"),
        (
            lambda self, x: x * 2 if self.training else x,
            "may differ between training and evaluation",
        ),
        (remember, "changes 'total'"),
    ],
)
def test_what_would_give_other_results_is_refused(function, text):
    module = Does(function)
    module.register_buffer("total", torch.zeros(()))
    with pytest.raises(tw.UnsupportedError, match=text):
        tw.from_torch(module, X)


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


def test_a_hand_written_gradient_must_be_that_of_the_forward_pass():
    def after_a_layer(function):
        return nn.Sequential(nn.Conv2d(2, 2, 1), Does(lambda _, x: function.apply(x)))

    with pytest.raises(tw.UnsupportedError, match="backward method of Reverse"):
        tw.from_torch(after_a_layer(Reverse), X)
    for module in (after_a_layer(Cube), after_a_layer(Reverse).requires_grad_(False)):
        assert distance(tw.from_torch(module, X).predict(X), module(X)) < 1e-5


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
    with pytest.raises(
        ValueError, match=re.escape("(4, 2, 6, 5), but the model takes (N, 2, 6, 6)")
    ):
        tw.from_torch(network(), X).predict(X[..., :5])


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
