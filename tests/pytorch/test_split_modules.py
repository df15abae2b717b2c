"""A compiled module on rank threads gives PyTorch's answer."""

import copy
import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewise as tw
from compiled import CUTS, Does, gradients, heavy_operations, unet

SPLITS = [
    {"depth": 2},
    {"width": 3},
    {"sample": 2, "height": 2},
    {"depth": 2, "height": 2, "width": 2},
    {"channel": 2, "width": 2},
    {"filter": 3},
    {"filter": 2, "depth": 2},
]


def volume(side=8, samples=2):
    return torch.randn(samples, 4, side, side, side, generator=torch.Generator().manual_seed(1))


def steps(module, x):
    for scale in (1, 2):
        given = (x * scale).requires_grad_()
        y = module(given)
        y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(2), dtype=y.dtype))
        yield y, given.grad, gradients(module), copy.deepcopy(module.state_dict())


def assert_split_is_same(module, x, **options):
    module, x = module.double(), x.double()
    split = tw.compile(copy.deepcopy(module), **options)
    torch.testing.assert_close(list(steps(split, x)), list(steps(module, x)), rtol=1e-8, atol=1e-8)
    return split


@pytest.mark.filterwarnings("error::tilewise.Notice")
@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("name", CUTS)
def test_any_split_gives_pytorchs_answer(name, split):
    torch.manual_seed(0)
    assert_split_is_same(CUTS[name](), volume(), split=split)


@pytest.mark.parametrize("name", CUTS)
def test_tensors_large_enough_to_move_their_cuts(name):
    torch.manual_seed(0)
    assert_split_is_same(CUTS[name](), volume(24, 1), split={"width": 5})


def test_the_children_of_untraceable_code_are_split_too():
    module = Does(lambda self, x: self.net(x if x.sum() > 0 else -x).lgamma(), net=unet())
    with pytest.warns(tw.Notice):
        split = assert_split_is_same(module, volume(), split={"depth": 2})
    assert heavy_operations(lambda: split(volume().double())) == set()
    (stage,) = split.net.forward._entries[0].program.stages
    assert len(stage.function.bytes()) == 2


def test_random_numbers_do_not_depend_on_the_split():
    results = []
    for split in ({}, {"height": 3}):
        torch.manual_seed(0)
        results.append(list(steps(tw.compile(nn.Sequential(nn.Dropout()), split=split), volume())))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_several_forward_passes_and_a_retained_graph():
    found = []
    for module in (net := unet(), tw.compile(copy.deepcopy(net), split="depth=2, width=2")):
        first, second = module(volume()), module(-volume())
        first.square().mean().backward(retain_graph=True)
        (first * second).mean().backward()
        found.append(gradients(module))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": {"deep": 2}}, "split has the axis 'deep'. Use sample, "),
        ({"split": {"depth": 0}}, "the split's depth is 0"),
        ({"split": {"depth": 2.0}}, "the split's depth is 2.0"),
        ({"split": {"depth": 2048, "width": 2048}}, "number of ranks is 4194304"),
        ({"split": "depth=2,depth=3"}, "Use 'auto', or ranks by axis"),
        ({"split": 2}, "Use 'auto', or ranks by axis"),
        ({"memory_limit": "lots"}, "memory_limit is 'lots'"),
        ({"memory_limit": 0}, "memory_limit is 0"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.compile(unet(), **options)


def test_a_split_that_does_not_fit_the_shape():
    module = tw.compile(unet(), split={"depth": 6})
    with pytest.raises(tw.InputError, match=r"depth=6 does not fit .* has 4 along its depth"):
        module(volume(4))
    assert module(volume()).shape == (2, 3, 8, 8, 8)
    with pytest.raises(tw.InputError, match=r"the shape \(5, 4\) has no depth"):
        tw.compile(nn.Linear(4, 4), split={"depth": 2})(torch.ones(5, 4))


def test_an_error_on_one_rank_is_one_exception_and_the_module_goes_on():
    x = volume()
    # The last rank's chunk is cut short.
    Path("x.zarr").mkdir()
    layout = {"shape": x.shape, "chunks": (2, 4, 2, 8, 8), "dtype": "<f4", "order": "C"}
    plain = {"zarr_format": 2, "compressor": None, "filters": None, "fill_value": 0}
    Path("x.zarr/.zarray").write_text(json.dumps(layout | plain))
    for i, chunk in enumerate(x.split(2, 2)):
        Path(f"x.zarr/0.0.{i}.0.0").write_bytes(chunk.numpy().tobytes()[: 64 if i == 3 else None])
    module = tw.compile(copy.deepcopy(net := unet().eval()), split={"depth": 4})
    array = tw.open("x.zarr")
    with pytest.raises(tw.InputError, match=r"x\.zarr"):
        module(array)
    torch.testing.assert_close(module(x), net(x), rtol=1e-4, atol=1e-4)


def test_ctrl_c_stops_the_ranks_and_the_module_goes_on():
    layer = nn.Conv3d(32, 32, 3, padding=1, bias=False)
    module = tw.compile(nn.Sequential(*[layer] * 200), split={"depth": 2})
    x = torch.zeros(1, 32, 32, 32, 32)
    with torch.no_grad():
        module(x)
        (stage,) = module.forward._entries[0].program.stages
        function, results = stage.function, []

        class Interrupting:
            def forward(self, *arguments):
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
                # `extend` stores the result before the interpreter looks for signals again.
                results.extend(map(function.forward, *zip(arguments, strict=True)))
                time.sleep(10)

        stage.function = Interrupting()
        with pytest.raises(KeyboardInterrupt):
            module(x)
        assert results == []
        stage.function = function
        assert not module(x).any()


class Predictions(torch.utils.data.Dataset):
    def __init__(self, module):
        self.module = module

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with torch.no_grad():
            return self.module(volume() * index)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_beside_the_ranks_and_with_their_own():
    module = tw.compile(copy.deepcopy(net := unet().eval()), split={"depth": 2}, threads=1)
    module(volume())
    loader = torch.utils.data.DataLoader(Predictions(module), None, num_workers=2, timeout=120)
    for index, found in enumerate(loader):
        torch.testing.assert_close(found, net(volume() * index), rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(module(volume() * index), found, rtol=1e-4, atol=1e-4)


def test_a_module_that_returns_its_loss_reads_its_files_by_box(monkeypatch):
    monkeypatch.delattr(tw.LazyArray, "__array__")
    x, labels = volume(16), torch.randint(3, (2, 16, 16, 16))
    np.save("x.npy", x)
    np.save("labels.npy", labels)
    net = Does(lambda self, x, y: functional.cross_entropy(self.net(x), y.long()), net=unet())
    module = tw.compile(copy.deepcopy(net), split={"depth": 4})
    found, expected = module(tw.open("x.npy"), tw.open("labels.npy")), net(x, labels)
    (found + expected).backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(module), gradients(net), rtol=1e-3, atol=1e-5)


def test_pytorch_reads_a_file_whole_where_it_runs_the_code():
    np.save("x.npy", volume()[0])
    net = Does(lambda self, x: self.net(x.mul_(2) if x.sum() > 0 else x.neg_()), net=unet().eval())
    with pytest.warns(tw.Notice):
        found = tw.compile(copy.deepcopy(net), split={"width": 2})(tw.open("x.npy")[None])
    torch.testing.assert_close(found, net(volume()[:1]), rtol=1e-4, atol=1e-4)
