"""Under a limit that no plan meets, tiles run in turn, with PyTorch's answer."""

import copy
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from driver import output_of, python
from torch import nn

import tilewise as tw
from compiled import CUTS, gradients, unet


def tight_limit(module, x, share=3):
    limit = tw.plan(module, x).bytes_per_rank // share
    assert tw.plan(module, x, memory_limit=limit).scratch_bytes > 0
    return limit


@pytest.mark.parametrize("name", CUTS)
def test_training_gives_pytorchs_answer(name):
    torch.manual_seed(0)
    module, x = CUTS[name]().double(), torch.randn(1, 4, 64, 64, 64, dtype=torch.double)
    compiled = tw.compile(copy.deepcopy(module), memory_limit=tight_limit(module, x))
    results = []
    for one in (module, compiled):
        own = x.clone().requires_grad_()
        first, second = one(own), one(own.cos())
        (first.sin().sum() + second.square().mean()).backward()
        results.append([first, own.grad, gradients(one), dict(one.named_buffers())])
    torch.testing.assert_close(results[1], results[0], rtol=1e-7, atol=1e-6)


def test_a_module_with_its_own_loss_and_dropout():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(
                nn.Conv3d(1, 8, 3, 1, 1), nn.Dropout(), nn.Conv3d(8, 3, 3, 1, 1)
            )

        def forward(self, x, label):
            return nn.functional.cross_entropy(self.net(x), label)

    module, inputs = Net(), (torch.randn(1, 1, 80, 72, 60), torch.randint(3, (1, 80, 72, 60)))
    limit = tw.plan(module, *inputs).bytes_per_rank // 3
    results = []
    for options in ({}, {"memory_limit": limit}):
        one = tw.compile(copy.deepcopy(module), **options)
        torch.manual_seed(0)
        loss = one(*inputs)
        loss.backward()
        results.append([loss, gradients(one)])
    torch.testing.assert_close(results[1], results[0])


def test_the_plan_states_its_scratch_space():
    module, x = unet(), torch.empty(1, 4, 256, 256, 256, device="meta")
    plan = tw.plan(module, x, memory_limit="128MiB")
    assert plan.bytes_per_rank <= 128 << 20 < plan.scratch_bytes
    assert re.search(r"Disk .* of scratch space", str(plan))
    assert tw.plan(module, x).scratch_bytes == 0


MODULE = """
    import os, re, resource, signal, numpy as np, torch, tilewise as tw
    from torch import nn
    def block(a, b):
        return nn.Sequential(nn.Conv3d(a, b, 3, padding=1), nn.InstanceNorm3d(b), nn.ReLU())
    torch.manual_seed(0)
    module = nn.Sequential(block(1, 16), block(16, 16), nn.Conv3d(16, 2, 1))
"""


@pytest.fixture
def scratch(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))


@pytest.mark.usefixtures("scratch")
def test_scratch_files_do_not_outlive_a_kill():
    script = """
    y = tw.compile(module, memory_limit="16MiB")(torch.randn(1, 1, 64, 64, 64))
    os.system(f"ls -l /proc/{os.getpid()}/fd")
    os.kill(os.getpid(), signal.SIGKILL)
    """
    assert re.search(r"scratch/tilewise-\w+ \(deleted\)", python(MODULE + script).stdout)
    assert not list(Path("scratch").glob("tilewise*"))


@pytest.mark.usefixtures("scratch")
def test_a_full_disk_is_an_error_and_the_next_call_works():
    script = """
    x = torch.randn(1, 1, 64, 64, 64)
    expected = module(x)
    tw.compile(module, memory_limit="16MiB")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        module(x)
    except RuntimeError as error:
        print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, before)
    torch.testing.assert_close(module(x), expected, rtol=1e-4, atol=1e-4)
    """
    assert re.search(
        r"MiB of scratch data in '.*scratch'.*TMPDIR", output_of(python(MODULE + script))
    )


def test_a_whole_volume_is_predicted_exactly():
    module, x = unet().eval(), torch.randn(1, 4, 64, 48, 40)
    module.first[1] = nn.InstanceNorm3d(6)
    np.save("x.npy", x[0])
    tw.predict(module, "x.npy", "y.zarr", memory_limit="3MiB")
    np.testing.assert_allclose(tw.open("y.zarr"), module(x)[0].detach(), atol=1e-5)
    assert sorted(name for name in os.listdir() if name[0] != ".") == ["x.npy", "y.zarr"]
