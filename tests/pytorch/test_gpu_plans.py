"""What can be known of a compiled module on a GPU without one."""

import re

import pytest
import torch
from driver import ROOT
from gpus import needs_toolkit
from monai.networks.nets import DynUNet
from torch import nn

import tilewise as tw


@pytest.mark.parametrize("uses_autocast", [False, True])
def test_a_unet_moves_each_activation_about_eight_times(uses_autocast):
    with torch.device("meta"):
        module = DynUNet(3, 1, 4, [3] * 4, [1, 2, 2, 2], [2] * 3, [32, 64, 128, 256])
    module.to_empty(device="cpu")
    with torch.autocast("cpu", enabled=uses_autocast):
        precision = None if uses_autocast else "bf16"
        plan = tw.plan(module, torch.empty(2, 1, 128, 128, 128), device="cuda", precision=precision)
    normalized = 2 * 2 * 128**3 * (4 * (32 + 64 / 8 + 128 / 64) + 2 * 256 / 512)
    outside = plan.report["gpu_bytes"] - plan.report["gpu_convolution_bytes"]
    # The skip connections and the output take the rest.
    assert 8 < outside / normalized < 11
    assert re.search(rf"GPU +{plan.report['gpu_launches']} launches", plan.table)


def test_a_plan_for_the_cpu_has_no_launches_and_bad_options_are_refused():
    module, x = nn.Linear(2, 2), torch.empty(1, 2)
    assert tw.plan(module, x).report["gpu_launches"] == 0
    for options, message in (
        ({"device": "tpu"}, "Use 'cpu' or 'cuda'"),
        ({"compile_for": "sm_90"}, "Pass device='cuda'"),
        ({"device": "cuda", "compile_for": ["90"]}, "Use a list such as"),
        ({"device": "cuda", "memory_limit": 8}, "A GPU does not run out of core"),
    ):
        with pytest.raises(tw.InputError, match=message):
            tw.plan(module, x, **options)


@needs_toolkit
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_widest_attention_spills_no_registers(precision):
    layer = nn.TransformerEncoderLayer(256, 2, 64, batch_first=True)
    plan = tw.plan(
        layer,
        torch.empty(2, 300, 256),
        device="cuda",
        precision=precision,
        compile_for="sm_80,sm_90",
    )
    assert re.findall(r"sm_(\d+): [1-9]\d* compiled.* 0 of the new ones spill", plan.table) == [
        "80",
        "90",
    ]


def test_the_bundles_race_fails_on_wrong_gradients(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import gpu_speed

    # Importing PyTorch's operator database freezes these settings.
    monkeypatch.setitem(torch.backends.flags_frozen.__globals__, "flags_frozen", lambda: False)
    for settings in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):
        monkeypatch.setattr(settings, "fp32_precision", settings.fp32_precision)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 8, 3), nn.InstanceNorm2d(8), nn.GELU(), nn.Conv2d(8, 2, 1)
    module, x = nn.Sequential(*layers), torch.randn(2, 2, 12, 12)

    def outcome():
        race = gpu_speed.Race(module, x, "bf16", absent={"compile": "left out"})
        for way in gpu_speed.ROUNDS[0]:
            race.enter(way)
        return race.outcome()

    assert outcome()[0] == "ok"

    def compile_with_zeros(own, compile_module=tw.compile):
        own[0].weight.register_hook(torch.zeros_like)
        return compile_module(own)

    monkeypatch.setattr(tw, "compile", compile_with_zeros)
    assert outcome() == ("FAILED", "the gradient of 0.weight is off by 1, among 1 fault(s)")
