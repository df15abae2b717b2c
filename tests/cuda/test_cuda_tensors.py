"""`tw.compile` on the tensors, streams and allocator of PyTorch for CUDA, with two emulated GPUs.

PyTorch can only copy there. So losses and references are on the CPU, and any kernel that a compiled
module left to PyTorch would fail.
"""

import copy
import ctypes
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from driver import python
from torch import nn

import tilewise as tw

pytestmark = pytest.mark.filterwarnings(
    "error::tilewise.Notice", "ignore:in strict fp32, cuDNN has only its generic engine"
)


def counted(what):
    function = ctypes.CDLL(os.environ["LD_PRELOAD"]).tilewise_emulated_count
    function.restype = ctypes.c_int64
    return function(what.encode())


@pytest.fixture(autouse=True)
def in_strict_float(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee")
    torch.manual_seed(0)


def unet():
    return nn.Sequential(
        nn.Conv3d(2, 8, 3, padding=1, bias=False),
        nn.BatchNorm3d(8),
        nn.GELU(),
        nn.Conv3d(8, 8, 3, 2, 1),
        nn.ConvTranspose3d(8, 3, 2, 2),
    )


def step(module, x, device="cpu"):
    """Returns the output, the gradients and the buffers, and updates the weights."""
    x = x.detach().to(device).requires_grad_(x.is_floating_point())
    module.zero_grad()
    y = module(x)
    assert y.device == x.device
    y.cpu().float().sin().sum().backward()
    found = [
        y,
        *[x.grad] * x.requires_grad,
        *(p.grad for p in module.parameters()),
        *module.buffers(),
    ]
    found = [one.detach().cpu().clone() for one in found]
    for p in module.parameters():
        p.data.copy_(p.detach().cpu() - 1e-3 * p.grad.cpu())
    return found


def assert_follows(module, x, device="cuda", steps=3, tolerance=1e-4, **options):
    ours = tw.compile(copy.deepcopy(module).to(device), **options)
    for _ in range(steps):
        for found, expected in zip(step(ours, x, device), step(module, x), strict=True):
            scale = float(expected.abs().max())
            torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale)
    assert ours.forward.compilations == 1
    return ours


@pytest.mark.parametrize(
    ("device", "split"),
    [("cuda", None), ("cuda:1", None), ("cuda", "depth=2"), ("cuda:1", "width=2")],
)
def test_training_follows_the_cpu(device, split):
    before = counted("replays"), counted("exchanges")
    assert_follows(unet(), torch.randn(2, 2, 8, 6, 8), device, split=split)
    assert counted("replays") > before[0]
    assert (counted("exchanges") > before[1]) == bool(split)
    assert torch.cuda.current_device() == 0


def test_more_ranks_than_gpus_go_through_the_host():
    with pytest.warns(tw.Notice, match="ranks share a GPU"):
        assert_follows(unet(), torch.randn(1, 2, 8, 6, 8), split="depth=2,width=2", steps=1)


def test_a_call_takes_pytorchs_memory_and_neither_waits_nor_touches_the_host():
    module, x = tw.compile(unet().cuda()), torch.randn(2, 2, 16, 16, 16).cuda()
    dy = torch.randn(2, 3, 16, 16, 16).cuda()
    own, held = (
        counted("allocations") - counted("runtime_allocations"),
        torch.cuda.memory_allocated(),
    )
    for run in range(4):
        if run == 1:
            before = counted("waits"), counted("host_copies")
        torch.autograd.grad(module(x), list(module.parameters()), dy)
    assert (counted("waits"), counted("host_copies")) == before
    assert torch.cuda.memory_allocated() - held >= tw.plan(module, x).report["saved_bytes"] > 0
    # The self-check may have pinned some of the host's memory.
    assert counted("allocations") - counted("runtime_allocations") - own <= 8


def test_work_is_ordered_with_the_current_stream():
    reference = nn.Linear(4, 4).requires_grad_(False)
    module, x = tw.compile(copy.deepcopy(reference).cuda()), torch.randn(5, 3, 4)
    sources, target = x.cuda(), torch.empty(3, 4, device="cuda")
    # The emulator runs work only when something waits for it.
    with torch.cuda.stream(torch.cuda.Stream()):
        results = [module(target.copy_(source)).clone() for source in sources]
        torch.testing.assert_close(torch.stack([y.cpu() for y in results]), reference(x))


@pytest.mark.parametrize(
    ("convolutions", "products", "precision"),
    [("tf32", "ieee", None), ("ieee", "tf32", None), ("tf32", "tf32", "fp32")],
)
def test_pytorchs_tf32_settings_hold(convolutions, products, precision, monkeypatch):
    x = torch.randn(2, 16, 8, 16)
    for layer, setting in ((nn.Conv2d(16, 16, 1), convolutions), (nn.Linear(16, 16), products)):
        module = tw.compile(copy.deepcopy(layer).cuda(), precision=precision)
        with monkeypatch.context() as patch, torch.no_grad():
            torch.testing.assert_close(module(x.cuda()).cpu(), layer(x))
            patch.setattr(torch.backends.cudnn.conv, "fp32_precision", convolutions)
            patch.setattr(torch.backends.cuda.matmul, "fp32_precision", products)
            error = (module(x.cuda()).cpu() - layer(x)).abs().max()
        assert (1e-4 < error < 1e-2) if setting == "tf32" and not precision else error < 1e-5


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.qkv, self.head = nn.Linear(16, 48, bias=False), nn.Linear(16, 11)
        self.scale = torch.tensor(0.5)

    def forward(self, tokens):
        places = torch.arange(tokens.shape[1], device=tokens.device)[:, None]
        x = self.norm(
            self.embedding(tokens) + places / 9 + torch.linspace(0, 1, 16).to(tokens.device)
        )
        heads = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        logits = self.head(y.transpose(1, 2).flatten(2)) * self.scale
        return nn.functional.cross_entropy(logits.transpose(1, 2), tokens, reduction="none")


def test_attention_labels_and_constants_from_the_cpu():
    module = assert_follows(Transformer(), torch.randint(11, (2, 9)))
    with pytest.raises(IndexError):
        module(torch.full((2, 9), 11).cuda())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_rounds(dtype):
    x = torch.randint(11, (2, 9))
    module = Transformer()
    ours = tw.compile(copy.deepcopy(module).cuda())
    with torch.autocast("cuda", dtype):
        found = step(ours, x, "cuda")
    pairs = zip(found, step(module, x), strict=True)
    errors = [float((a - b).norm() / b.norm()) for a, b in pairs]
    assert torch.finfo(dtype).eps / 50 < max(errors) < 4 * torch.finfo(dtype).eps


def test_dropout_follows_the_seed_and_its_gradient_follows_it():
    module, x = tw.compile(nn.Dropout(0.25)), torch.ones(40, 50)
    torch.manual_seed(1)
    expected = step(module, x)
    torch.manual_seed(1)
    torch.testing.assert_close(step(module, x, "cuda"), expected)


def test_devices_within_the_code_are_pytorchs():
    class Mover(nn.Module):
        def forward(self, x, shift):
            self.seen = str(x.device), str(shift.device), str(shift.to(x).device)
            y = x * 2 + shift.cuda()
            return y, y.cpu(), shift + 1, torch.ones(2, device=x.device)

    module, x = tw.compile(Mover()), torch.arange(3.0)
    results = module(x.cuda(), x)
    assert module.seen == ("cuda:0", "cpu", "cuda:0")
    assert [one.device.type for one in results] == ["cuda", "cpu", "cpu", "cuda"]
    assert [one.tolist() for one in results] == [[0, 3, 6], [0, 3, 6], [1, 2, 3], [1, 1]]


def test_a_weight_that_is_not_aligned_is_copied():
    layer, x = nn.Linear(8, 4, bias=False), torch.randn(3, 8)
    module = copy.deepcopy(layer).cuda()
    module.weight.data = torch.empty(33, device="cuda")[1:].view(4, 8).copy_(layer.weight.data)
    torch.testing.assert_close(step(tw.compile(module), x, "cuda"), step(layer, x))


def test_tuned_convolutions_are_kept_on_disk(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    runs = []
    for _ in range(2):
        before = counted("convolutions")
        assert_follows(unet(), torch.randn(1, 2, 8, 4, 4), steps=1, split="depth=2")
        runs.append(counted("convolutions") - before)
    assert runs[0] > 3 * runs[1] > 0


def test_a_full_gpu_raises_pytorchs_error():
    module = tw.compile(nn.Upsample(scale_factor=64, mode="trilinear"))
    with pytest.raises(torch.OutOfMemoryError):
        module(torch.empty(1, 1, 32, 32, 32, device="cuda"))
    assert_follows(nn.Linear(3, 3), torch.randn(2, 3))


@pytest.mark.parametrize("options", [{}, {"window": 8, "mirror": True, "classes": True}])
def test_predict(options):
    module = unet().eval()
    np.save("x.npy", torch.randn(2, 12, 8, 8).numpy())
    tw.predict(module, "x.npy", "cpu.npy", progress=False, **options)
    before = counted("convolutions")
    tw.predict(module.cuda(), "x.npy", "gpu.npy", progress=False, **options)
    assert counted("convolutions") > before
    np.testing.assert_allclose(np.load("gpu.npy"), np.load("cpu.npy"), atol=1e-5)


def test_it_uses_the_libraries_that_pytorch_has_loaded():
    assert_follows(nn.Conv1d(2, 2, 3), torch.randn(1, 2, 5), steps=1)
    files = set(
        re.findall(
            r"/\S*/lib(?:cudnn|cublas|nvrtc|nccl)\.so\S*", Path("/proc/self/maps").read_text()
        )
    )
    assert files
    assert all("site-packages" in one for one in files), files


def test_the_processes_of_a_job_each_have_their_gpu():
    done = python(
        """
        import copy, torch, tilewise as tw
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        torch.manual_seed(0)
        layer, x = torch.nn.Conv2d(2, 4, 3, padding=1), torch.randn(1, 2, 64, 48)
        device = f"cuda:{tw.rank()}"
        module = tw.compile(copy.deepcopy(layer).to(device), split="height=2")
        for _ in range(3):
            module.zero_grad()
            module(x.to(device)).cpu().square().sum().backward()
        layer(x).square().sum().backward()
        found = module.weight.grad.cpu()
        torch.testing.assert_close(found, layer.weight.grad, rtol=1e-3, atol=1e-2)
        try:
            module((x + tw.rank()).to(device))
        except tw.InputError as error:
            print(error)
        """,
        ranks=2,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("pass different inputs") == 2
