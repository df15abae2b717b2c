"""What a compiled module keeps from call to call, or on disk, never changes a result."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import tilewise as tw
from compiled import assert_same, unet
from tilewise.pytorch import plan_cache, ranks

X = torch.randn(200, 200)
HOLDERS = {
    "the tensor": lambda y: (y, lambda kept: kept),
    "a view": lambda y: (y.detach()[:], lambda kept: kept),
    "an array": lambda y: (y.detach().numpy(), torch.from_numpy),
    "the storage": lambda y: (
        y.untyped_storage(),
        lambda kept: torch.empty(0).set_(kept).view_as(X),
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_memory_that_is_still_held_is_not_used_again(holder):
    def use(module):
        held = []
        for step in range(5):
            y = module(X + step)
            y.square().mean().backward()
            held += [HOLDERS[holder](y), HOLDERS[holder](module.weight.grad)]
            del y
            module.zero_grad()
        return [read(kept).detach() for kept, read in held]

    assert_same(use, nn.Linear(200, 200))


def test_memory_that_is_free_is_used_again():
    module, others = tw.compile(nn.Linear(200, 200)), []
    first = module(X).data_ptr()
    for _ in range(3):
        others.append(torch.empty_like(X))
        assert module(X).data_ptr() == first


@pytest.mark.parametrize(
    "change", [torch.Tensor.share_memory_, lambda y: y.untyped_storage().resize_(0)]
)
def test_memory_that_was_shared_or_resized_is_not_used_again(change):
    module = tw.compile(nn.Linear(200, 200).requires_grad_(False))
    change(module(X))
    y = module(X)
    assert not y.is_shared()
    torch.testing.assert_close(y, X @ module.weight.T + module.bias, rtol=1e-4, atol=1e-4)


def test_a_prediction_notices_any_change_of_a_weight():
    def predict(module):
        x = torch.randn(1, 4, 8, 8, 8)
        with torch.no_grad():
            for tensor in module.eval().state_dict().values():
                tensor.numpy().reshape(-1)[-1] += 1
                yield module(x)

    assert_same(predict, unet())


@pytest.fixture
def searches(tmp_path, monkeypatch):
    """Compiles a new module under a memory limit, and tells whether the planner had to search."""
    monkeypatch.setenv("TILEWISE_CACHE", str(tmp_path))
    calls, search = [], ranks.Ranks._search
    monkeypatch.setattr(ranks.Ranks, "_search", lambda *args: calls.append(0) or search(*args))

    def compile_again(side=16, limit="1GiB"):
        calls.clear()
        x = torch.randn(1, 4, side, side, side)
        y = tw.compile(unet(), memory_limit=limit)(x)
        torch.testing.assert_close(y, unet()(x), rtol=1e-4, atol=1e-4)
        return bool(calls)

    return compile_again


def test_a_plan_is_found_once_for_each_graph_and_setting(searches):
    cases = [{}, {"side": 18}, {"limit": "2GiB"}]
    assert [searches(**case) for case in cases * 2] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda _: b"7",
        lambda _: b"\xff" * 99,
        lambda _: b"[" * 10**6,
        lambda text: text[: len(text) // 2],
        lambda text: text.replace(b"[1, ", b"[2, ", 1),
    ],
)
def test_a_damaged_plan_is_replaced(searches, damage):
    searches()
    (path,) = Path("plans").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [searches(), searches()] == [True, False]


def test_a_cache_that_cannot_be_written_gets_a_notice(searches):
    Path("plans").touch()
    with pytest.warns(tw.Notice, match="cannot keep plans in .*plans"):
        assert searches()


def test_jobs_share_a_bounded_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWISE_CACHE", str(tmp_path))
    monkeypatch.setattr(plan_cache, "MOST_FILES", 5)
    questions = [number % 9 for number in range(400)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: plan_cache.cached(n, lambda: [n] * 999), questions)
        assert list(answers) == [[n] * 999 for n in questions]
    plan_cache.cached("last", list)
    assert len(os.listdir("plans")) == 5
