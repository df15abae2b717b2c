"""`tilewise plan`, `--split=auto` and `--memory-limit`."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    assert_same_run,
    callback,
    data_layer,
    error_of,
    experiment,
    launch,
    layer,
    objective,
    objectives,
    run_files,
    tilewise,
    train,
    with_algorithm,
)
from volumes import segmentation


def plan(text, *flags):
    Path("net.prototext").write_text(text)
    report = run_files("plan", "--prototext=net.prototext", "--threads=1", *flags)
    return report | {"layers": {row["name"]: row for row in report["layers"]}}


def unet(side):
    return launch([sys.executable, ROOT / "bench/unet3d.py", side]).stdout


@pytest.mark.parametrize("split", ["depth=3", "sample=2,filter=2", "auto"])
def test_the_plan_has_the_memory_that_training_takes(split):
    ranks = 3 if split == "depth=3" else 4
    planned = plan(segmentation(), f"--split={split}", f"--ranks={ranks}")
    trained = train(segmentation(), f"--split={split}", "--threads=1", ranks=ranks)
    assert (planned["ranks"], planned["planned_bytes"]) == (ranks, trained["planned_bytes"])
    assert len(planned["bytes_by_rank"]) == ranks


@pytest.mark.parametrize(
    ("stride", "faces"),
    # In channels: both faces of the input and of the output's gradient, or else one face each way.
    [(1, [("halo", 2 * 2), ("halo", 2 * 6)]), (2, [("halo", 2), ("halo sum", 2)])],
)
def test_the_plan_counts_halos(stride, faces):
    np.save("x.npy", np.zeros((1, 2, 12, 5, 7), np.float32))
    settings = f"out_channels: 6 kernel_size: 3 padding: 1 stride: {stride}"
    model = data_layer() + layer("act", "x", "prelu {}")
    model += layer("conv", "act", f"convolution {{ {settings} }}")
    model += layer("loss", "conv", "l2_norm2 {}") + objective("loss")
    layers = plan(experiment(model, optimizer="sgd { learn_rate: 0.1 }"), "--split=depth=3")[
        "layers"
    ]
    sent = [(move["kind"], move["bytes"]) for move in layers["conv"]["movements"]]
    assert [each for each in sent if "halo" in each[0]] == [
        (kind, n * 5 * 7 * 4) for kind, n in faces
    ]


def test_the_plan_shows_tiles_and_names_redistributions():
    np.save("x.npy", np.zeros((1, 2, 12, 5, 7), np.float32))
    by_depth = "parallel_strategy { depth_groups: 3 }"
    model = data_layer() + layer("act", "x", f"{by_depth} prelu {{}}")
    model += layer(
        "conv", "act", f"{by_depth} convolution {{ out_channels: 6 kernel_size: 3 padding: 1 }}"
    )
    model += layer("loss", "conv", "l2_norm2 {}") + objective("loss")
    text = experiment(model, optimizer="sgd { learn_rate: 0.1 }")
    layers = plan(text, "--ranks=3")["layers"]
    conv = layers["conv"]
    assert (conv["shape"], conv["split"], conv["tile"]) == (
        [1, 6, 12, 5, 7],
        "depth=3",
        [1, 6, 4, 5, 7],
    )
    printed = tilewise("plan", "--prototext=net.prototext", "--ranks=3").stdout
    assert re.search(
        r"\nloss .*\n +forward: redistribute 1x6x12x5x7 from depth=3 to sample=3, 3.3 KiB", printed
    )
    assert re.findall(r"rank (\d): ", printed) == ["0", "1", "2"]


def test_the_plan_counts_the_bytes_that_a_trace_shows():
    flags = ["--split=channel=2", "--mini_batch_size=7", "--num_epochs=1"]
    text = segmentation().replace('role: "test"', 'role: "tournament"')
    layers = plan(text, *flags)["layers"]
    train(text, *flags, "--trace=trace.json", ranks=2)
    starts = [
        e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "b"
    ]
    moves = [move["bytes"] for move in layers["down"]["movements"] if move["kind"] != "all-reduce"]
    traced = [event["args"] for event in starts if event["pid"] == 0]
    assert (
        sum(args.get("bytes_sent", 0) for args in traced if args["layer"] == "down")
        == sum(moves)
        > 0
    )


def test_the_picture_has_each_layer_and_edge_and_keeps_names_as_text():
    name = r"a\"]\\N&lt;"
    np.save("x.npy", np.zeros((2, 4, 4), np.float32))
    model = data_layer() + layer(name, "x", "parallel_strategy { width_groups: 2 } relu {}")
    model += f'layer {{ name: "loss" parents: "{name}" l2_norm2 {{}} }}' + objective("loss")
    plan(experiment(model), "--ranks=2", "--dot=plan.dot")
    picture = Path("plan.dot").read_text()
    assert r'label="a\"]\\N&amp;lt;\n2x4x4\nwidth=2' in picture
    assert re.findall(r"n\d -> n\d.*", picture) == [
        "n0 -> n1;",
        "n1 -> n2 [color=red, penwidth=2];",
    ]
    if shutil.which("dot"):
        assert r">a&quot;]\N&amp;lt;<" in launch(["dot", "-Tsvg", "plan.dot"]).stdout


def test_auto_cuts_a_huge_volume_into_near_cubes():
    report = plan(unet(1024), "--ranks=16384", "--split=auto")
    assert sorted(report["layers"]["relu4"]["tile"]) == [1, 16, 32, 32, 64]
    assert report["planned_bytes"] < 1.6 * plan(unet(1024))["planned_bytes"] / 16384


def test_auto_cuts_weights_where_they_outweigh_the_samples():
    np.save("x.npy", np.zeros((8, 4, 64, 64), np.float32))
    model = data_layer() + layer("conv", "x", "convolution { out_channels: 32 kernel_size: 7 }")
    model += layer("pool", "conv", "pooling { pool_mode: 'max' pool_dims_i: 8 pool_strides_i: 8 }")
    model += layer("dense", "pool", "fully_connected { num_neurons: 4096 }")
    model += layer("loss", "dense", "l2_norm2 {}") + objective("loss")
    report = plan(
        experiment(model, optimizer="sgd { learn_rate: 0.1 }", batch=8), "--ranks=4", "--split=auto"
    )
    [matrix] = report["layers"]["dense"]["split_weights"]
    assert np.prod(matrix["tile"]) * 4 == np.prod(matrix["shape"])


def limit_for(text, share, *flags):
    """A flag that leaves this share of the memory that the plan would take."""
    free = plan(text, *flags)
    room = int(share * free["planned_bytes"])
    return f"--memory-limit={free['overhead_bytes'] + room}", room


BATCH_NORM = "batch_normalization {}"


@pytest.mark.parametrize(
    ("network", "share", "split", "way"),
    [
        ({"norm": BATCH_NORM}, 0.9, "sample=1", "sample=1; recomputing"),
        ({"norm": BATCH_NORM}, 0.9, "depth=2", "depth=2; recomputing"),
        ({}, 0.5, "sample=1", "micro-batches of"),
        ({}, 0.5, "sample=2", "micro-batches of"),
    ],
)
def test_a_limit_is_kept_and_changes_no_result(network, share, split, way):
    terms = "callback { clip_gradient_norm { global_norm: true value: 0.5 } }"
    text = segmentation(side=24, samples=12, batch=7, extra=terms, **network)
    text = text.replace(
        "objective_function {",
        "objective_function { l2_weight_regularization { scale_factor: 0.01 }",
    )
    limit, room = limit_for(text, share, f"--split={split}")
    assert way in plan(text, limit, f"--split={split}")["arrangement"]
    lean = train(text, limit, f"--split={split}", "--threads=1", "--poison", ranks=int(split[-1]))
    assert lean["planned_bytes"] <= room
    assert_same_run(lean, train(text))


def test_micro_batches_change_nothing_in_mixup_alternation_or_kfac():
    first = re.search(r'name: "(\w+)"[^\n]*convolution', segmentation())[1]
    extra = callback("mixup", "alpha: 1")
    extra += callback("alternate_updates", f"layers_1: '{first}' iters_1: 1 iters_2: 1")
    text = segmentation(side=24, samples=12, batch=7, extra=extra)
    # Mixup cannot blend class numbers, unless a layer computes them.
    text = re.sub(r'(name: "labels"[^\n]*)identity', r"\1relu", text)
    text = with_algorithm(text, "KFAC", "sgd { stopping_criteria { max_batches: 4 } }")
    limit, _ = limit_for(text, 0.5, "--split=sample=1")
    assert "micro-batches of" in plan(text, limit, "--split=sample=1")["arrangement"]
    assert_same_run(train(text, limit, "--split=sample=1", "--threads=1"), train(text))


def test_one_rank_runs_out_of_core_and_resumes():
    text = segmentation(side=48, samples=6, batch=2, norm=BATCH_NORM)
    limit, room = limit_for(text, 0.3)
    assert plan(text, limit)["scratch_bytes"] > 0
    expected = train(text, "--num_epochs=2")
    lean = train(text, limit, "--threads=1", "--poison", "--num_epochs=2")
    assert lean["planned_bytes"] <= room
    assert_same_run(lean, expected)
    train(text, limit, "--threads=1", "--num_epochs=1", "--checkpoint_dir=saved")
    resumed = train(text, "--num_epochs=2", "--checkpoint_dir=saved")
    assert objectives(resumed)[-1] == pytest.approx(objectives(expected)[-1], rel=2e-5)


def test_when_nothing_fits_both_remedies_work():
    # Batch norm couples the samples, so micro-batches would change the result.
    text = segmentation(side=32, samples=4, batch=4, norm=BATCH_NORM)
    limit, room = limit_for(text, 0.3)
    # A profile rules out running out of core.
    message = error_of(tilewise("--prototext=net.prototext", "--threads=1", "--profile", limit))
    larger, ranks = re.search(r"Use (\S+), or (\d+) ranks with --split=auto", message).groups()
    assert "micro" not in plan(text, larger)["arrangement"]
    assert plan(text, limit, f"--ranks={ranks}", "--split=auto")["planned_bytes"] <= room
    tighter = f"--memory-limit={int(larger[15:-3]) - 1}MiB"
    assert plan(text, tighter)["scratch_bytes"] > 0


def test_a_limit_alone_chooses_the_split():
    limit, room = limit_for(unet(64), 0.3)
    assert plan(unet(64), limit, "--ranks=4")["planned_bytes"] <= room


@pytest.mark.parametrize(
    ("size", "shown"),
    [
        ("3MiB", "3.0 MiB"),
        ("3m", "3.0 MiB"),
        (" 1.5 mib", "1.5 MiB"),
        ("3MB", "2.9 MiB"),
        ("2048", "2.0 KiB"),
    ],
)
def test_sizes_as_people_write_them(size, shown):
    Path("net.prototext").write_text(unet(8))
    done = tilewise("plan", "--prototext=net.prototext", f"--memory-limit={size}")
    assert f"the limit is {shown}" in error_of(done)
