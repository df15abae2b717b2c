"""`tw.plan`, `split="auto"` and `memory_limit`."""

import copy
import re

import pytest
import torch
from torch import nn

import tilewise as tw
from compiled import CUTS, Does, gradients, unet

LARGE = torch.empty(1, 4, 128, 128, 128, device="meta")


def used_bytes(module):
    """Of the fullest rank, with the parameters."""
    stages = module.forward._entries[0].program.stages
    ranks = zip(*(stage.function.bytes() for stage in stages), strict=True)
    most = max(sum(frame for frame, _ in own) + max(arena for _, arena in own) for own in ranks)
    return most + sum(x.nbytes for x in module.parameters())


@pytest.mark.parametrize("axis", ["depth", "width"])
@pytest.mark.parametrize("name", CUTS)
def test_a_split_divides_the_memory(name, axis):
    one, four = (tw.plan(CUTS[name](), LARGE, split={axis: n}) for n in (1, 4))
    assert one.bytes_per_rank / four.bytes_per_rank > 2.9
    assert four.report["bytes_sent"].get("gather", 0) < 4 * LARGE.numel() / 16


def test_the_plan_names_the_layer_where_a_cut_moves():
    assert tw.plan(CUTS["channels last"](), LARGE, split={"depth": 4}).report["resharding"] == []
    scan = Does(lambda _, x: x.cumsum(2).tanh())
    plan = tw.plan(nn.Sequential(nn.Conv3d(4, 4, 1), scan), LARGE, split={"depth": 4})
    assert re.search(r"1 \(Does\) +1x4x128/4x128x128 to 1x4x128x128/4x128 +6\S* MiB", str(plan))
    assert "0 (Conv3d)" in str(plan)


def test_a_printed_plan_is_one_screen():
    module = nn.Sequential(*(CUTS["spectral"]() for _ in range(8)))
    lines = str(tw.plan(module, LARGE, split={"width": 4})).splitlines()
    assert len(lines) <= 24
    assert "more, of" in lines[-1]


def test_planning_needs_no_entries_and_changes_nothing():
    module, x = unet(), torch.randn(1, 4, 16, 16, 16)
    state = copy.deepcopy(module.state_dict())
    plan = tw.plan(module, x, split={"depth": 2})
    torch.testing.assert_close(module.state_dict(), state)
    assert tw.plan(unet().to("meta"), x.to("meta"), split={"depth": 2}).report == plan.report
    tw.compile(module, split={"depth": 2})(x)
    assert used_bytes(module) == pytest.approx(plan.bytes_per_rank, 0.01)


@pytest.mark.parametrize("name", ["unet", "shifted windows", "spectral"])
def test_no_split_beats_the_chosen_one(name):
    x = torch.empty(2, 4, 64, 64, 64)
    chosen = tw.plan(CUTS[name](), x, ranks=4, split="auto")
    splits = [{axis: 4} for axis in ("channel", "filter", "depth", "height", "width")]
    for split in [*splits, {"sample": 2, "depth": 2}, {"height": 2, "width": 2}]:
        other = tw.plan(CUTS[name](), x, split=split)
        costs = ((one.seconds_per_step, one.bytes_per_rank) for one in (chosen, other))
        assert not all(theirs < ours for ours, theirs in zip(*costs, strict=True))


@pytest.mark.parametrize("split", [None, "auto", {"depth": 2}], ids=str)
def test_a_memory_limit_is_kept_by_activation_checkpointing(split):
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Conv3d(4, 4, 3, padding=1), nn.Tanh()) for _ in range(16))
    net, x = nn.Sequential(*blocks), torch.randn(1, 4, 48, 48, 48)
    limit = int(0.8 * tw.plan(net, x, split=split).bytes_per_rank)
    plan = tw.plan(net, x, split=split, memory_limit=limit)
    assert "activation checkpointing" in str(plan)
    module = tw.compile(copy.deepcopy(net), split=split, memory_limit=limit)
    for one in (net, module):
        one(x).square().mean().backward()
    assert max(plan.bytes_per_rank, used_bytes(module)) <= limit
    torch.testing.assert_close(gradients(module), gradients(net), rtol=1e-3, atol=1e-6)


def test_a_limit_that_cannot_be_kept_names_one_that_can():
    x = torch.randn(1, 4, 48, 48, 48)
    with pytest.raises(tw.InputError, match=r"but memory_limit is 1\S* MiB") as caught:
        tw.compile(unet(), memory_limit="1MiB")(x)
    enough = re.search(r"memory_limit='(\w+)'", str(caught.value))[1]
    assert tw.compile(unet(), memory_limit=enough)(x).isfinite().all()


def test_what_has_no_plan():
    with pytest.raises(tw.InputError, match="ranks is 3, but the split depth=2 has 2"):
        tw.plan(unet(), LARGE, ranks=3, split={"depth": 2})
    with pytest.raises(tw.InputError, match="does not fit the first input"):
        tw.plan(unet(), LARGE, split={"sample": 2})
    with pytest.raises(tw.UnsupportedError, match="reads the entries"):
        tw.plan(Does(lambda _, x: x if x.sum() > 0 else -x), LARGE)
    assert "PyTorch runs them: lgamma" in str(tw.plan(Does(lambda _, x: x.exp().lgamma()), LARGE))
