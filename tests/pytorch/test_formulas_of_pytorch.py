"""Where LBANN's formulas differ, imported modules and `tilewise.nn` follow PyTorch."""

import copy

import monai
import numpy as np
import pytest
import torch
from parity import distance
from torch import nn

import tilewise as tw

X = torch.randn(4, 2, 3, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
TARGET = X.flip(0).sin()


def assert_same_step(model, module, x, y, loss, data=None):
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)
    (expected := loss(module(x), y)).backward()
    optimizer.step()
    data = data or (x, y)
    history = model.fit(*data, loss=loss, optimizer=tw.SGD(1e-3), progress=False)
    assert history.losses == pytest.approx([expected.item()], 1e-9)
    state = model.state_dict()
    for name, values in module.state_dict().items():
        if values.is_floating_point():
            np.testing.assert_allclose(state[name], values, 1e-8, 1e-13, err_msg=name)


@pytest.mark.parametrize(
    "norm",
    [
        nn.BatchNorm2d(2, momentum=1),
        nn.BatchNorm2d(2, eps=1e-3, affine=False),
        nn.InstanceNorm2d(2, affine=True),
        nn.Sequential(nn.Flatten(2), nn.BatchNorm1d(2), nn.Unflatten(2, (3, 5))),
    ],
)
def test_an_imported_norm_has_no_floor_on_its_variance(norm):
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Conv2d(2, 2, 1, bias=False), norm).double(), X * 1e-3
    assert_same_step(tw.from_torch(module, x), module, x, TARGET, nn.MSELoss())


def test_the_batch_norm_of_nn_has_none_either():
    output = tw.nn.batch_norm(tw.nn.samples(), scope=tw.nn.Scope())
    model = tw.Model(output, X.shape[1:], dtype=np.float64)
    assert_same_step(model, nn.BatchNorm2d(2).double(), X * 1e-3, TARGET, nn.MSELoss())


def test_an_imported_sigmoid_has_no_floor():
    x = torch.linspace(-60, 60, 25)[None]
    np.testing.assert_allclose(tw.from_torch(nn.Sigmoid(), x).predict(x), x.sigmoid(), 1e-5)

    class Surprise(nn.Linear):
        def forward(self, x):
            return -(super().forward(x) - 60).sigmoid().log()

    module = Surprise(5, 5).double()
    assert_same_step(tw.from_torch(module, X), module, X, TARGET, nn.MSELoss())


def test_dropout_may_drop_everything():
    model = tw.from_torch(nn.Dropout(1), X)
    assert model.fit(X, 0 * X, loss="mse", progress=False).losses == [0]
    assert distance(model.predict(X), X) == 0


def partly_ignored():
    y = (X[:, 0] > 0).long()
    y[0], y[1, :2], y[2, 0, 0] = -100, -100, -100
    return y


class MeanOverPositions(nn.Module):
    def forward(self, output, y):
        return nn.functional.cross_entropy(output, y, reduction="none").mean()


@pytest.mark.parametrize("as_data_set", [False, True])
@pytest.mark.parametrize(
    ("loss", "is_dense"),
    [
        (nn.CrossEntropyLoss(), True),
        (nn.CrossEntropyLoss(label_smoothing=0.2), False),
        (MeanOverPositions(), True),
    ],
)
def test_ignored_labels_give_pytorchs_value(loss, is_dense, as_data_set):
    torch.manual_seed(0)
    module = nn.Conv2d(2, 2, 1) if is_dense else nn.Sequential(nn.Flatten(), nn.Linear(30, 2))
    y = partly_ignored() if is_dense else partly_ignored()[:, 0, 1]
    data = [list(zip(X, y, strict=True))] if as_data_set else None
    assert_same_step(tw.from_torch(module.double(), X), copy.deepcopy(module), X, y, loss, data)


@pytest.mark.parametrize(
    "loss",
    [monai.losses.DiceLoss(to_onehot_y=True, softmax=True), nn.CrossEntropyLoss(ignore_index=255)],
)
def test_a_loss_that_cannot_ignore_a_label_refuses_it(loss):
    y = partly_ignored() if isinstance(loss, nn.CrossEntropyLoss) else partly_ignored()[:, None]
    with pytest.raises(ValueError, match=r"y holds -100.*cannot ignore"):
        tw.from_torch(nn.Conv2d(2, 2, 1).double(), X).evaluate(X, y, loss=loss)


@pytest.mark.parametrize(
    ("module", "x", "axis"),
    [
        (nn.Sequential(nn.Embedding(4, 6), nn.Linear(6, 4)), torch.arange(8).view(2, 4) % 3, 2),
        (nn.Sequential(nn.Conv1d(2, 4, 1), nn.ReLU()), torch.arange(16.0).view(2, 2, 4), 1),
    ],
)
def test_an_imported_model_knows_its_class_axis(module, x, axis):
    y = torch.tensor([[0, 3, 1, 1], [2, 2, 0, 3]])
    expected = nn.functional.cross_entropy(module(x).movedim(axis, 1), y).item()
    found = tw.from_torch(module, x).evaluate(x, y, loss="cross_entropy")
    assert found["loss"] == pytest.approx(expected, 1e-5)
