"""Models from PyTorch, as each version of the format stores them."""

import shutil

import numpy as np
import pytest
import torch
from driver import ROOT
from torch import nn

import tilewise as tw

STORED = ROOT / "tests/stored"
EXPECTED = dict(np.load(STORED / "torch-1/expected.npz"))
X, Y = EXPECTED["x"], EXPECTED["y"]
SETTINGS = {"loss": "cross_entropy", "optimizer": tw.SGD(0.1, 0.9), "progress": False}


class Net(nn.Module):
    """The module that they came from."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv3d(1, 3, 3, padding=1, bias=False), nn.BatchNorm3d(3), nn.ReLU(), nn.MaxPool3d(2)
        )
        self.up = nn.ConvTranspose3d(3, 2, 2, stride=2, bias=False)
        self.norm = nn.GroupNorm(1, 3)
        self.head = nn.Conv3d(3, 2, 1)

    def forward(self, x):
        return self.head(nn.functional.gelu(self.norm(torch.cat([x, self.up(self.down(x))], 1))))


@pytest.mark.parametrize("name", ["torch-1", "torch-run-1", "torch-2"])
def test_it_opens_predicts_and_trains_on(name):
    expected = np.load(STORED / name.replace("-run", "") / "expected.npz")
    model = tw.load(shutil.copytree(STORED / name, "stored"))
    state = {key[6:]: value for key, value in expected.items() if key.startswith("state/")}
    np.testing.assert_equal({key: one.numpy() for key, one in model.state_dict().items()}, state)
    np.testing.assert_allclose(model.predict(X), expected["outputs"], atol=1e-5)
    np.testing.assert_allclose(model.fit(X, Y, **SETTINGS).losses, expected["losses"], 1e-4)


def test_its_script_resumes_its_run():
    settings = SETTINGS | {
        "epochs": 3,
        "checkpoint_dir": shutil.copytree(STORED / "torch-run-1", "run"),
    }
    with pytest.raises(tw.InputError, match="the experiment has changed"):
        tw.from_torch(Net(), X[:2]).fit(X, Y, **settings | {"loss": "dice"})
    history = tw.from_torch(Net(), X[:2]).fit(X, Y, **settings)
    np.testing.assert_allclose(history.losses, EXPECTED["losses"], 1e-4)


def test_a_runs_checkpoint_keeps_weights_that_no_layer_uses():
    module = Net()
    module.spare = nn.Linear(2, 2)
    tw.from_torch(module, X[:2]).fit(X, Y, **SETTINGS, checkpoint_dir="run")
    torch.testing.assert_close(tw.load("run").state_dict()["spare.weight"], module.spare.weight)
