"""Every kind of parallelism under real MPI, against the run on one rank."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from driver import (
    assert_same_run,
    data_layer,
    experiment,
    launch,
    layer,
    metric,
    objective,
    objectives,
    output_of,
    tilewise,
    train,
    written_values,
)
from organs import organs
from volumes import segmentation


def tag(number):
    return f"grid_tag {{ value: {number} }}"


MIXED = {
    "first": "parallel_strategy { depth_groups: 2 width_groups: 2 }",
    "norm": "parallel_strategy { channel_groups: 4 }",
    "down": "parallel_strategy { filter_groups: 2 }",
    "logits": "data_layout: 'model_parallel'",
}
ON_GRIDS = {"first": tag(1), "down": tag(2) + "parallel_strategy { height_groups: 2 }"}
RUNS = [
    (["--split=sample=2,filter=2"], None),
    (["--split=channel=2,filter=2"], None),
    (["--split=depth=2,filter=2", "--shard-weights"], None),
    (["--split=auto"], None),
    ([], MIXED),
    (["--num-subgrids=2"], ON_GRIDS),
    (["--num-subgrids=2", "--split=sample=2,width=2", "--shard-weights"], ON_GRIDS),
]


@pytest.mark.parametrize(("flags", "settings"), RUNS, ids=[" ".join(run[0]) for run in RUNS])
def test_training_and_its_weights_do_not_depend_on_the_split(flags, settings):
    text = segmentation(settings=settings, extra="callback { clip_gradient_norm { value: 0.5 } }")
    alone = train(text, "--write-experiment=alone.prototext")
    split = train(text, *flags, "--poison", "--write-experiment=split.prototext", ranks=4)
    assert_same_run(split, alone)
    for name in ["first_kernel", "down_kernel", "norm_scale", "logits_bias"]:
        expected = written_values("alone.prototext", name)
        assert written_values("split.prototext", name) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("ranks", [3, 4])
def test_random_networks(ranks):
    done = launch(
        ["mpirun", "-n", ranks, "tilewise_tests", "--no-skip", "--no-colors", "-tc=*under MPI"]
    )
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("1 passed | 0 failed") >= ranks


def wide_perceptron(layout=""):
    np.save("x.npy", np.random.default_rng(0).normal(size=(36, 500)).astype(np.float32))
    dense = f"{layout} fully_connected {{ num_neurons: 1111 has_bias: true }}"
    model = data_layer() + layer("a", "x", dense) + layer("b", "a", dense) + layer("c", "b", dense)
    model += layer("loss", "c", "l1_norm {}") + objective("loss")
    return experiment(
        model, optimizer="adam { learn_rate: 1e-4 beta1: 0.9 beta2: 0.99 eps: 1 }", batch=9
    )


@pytest.mark.parametrize("ranks", [3, 9])
def test_large_gradients_travel_in_pieces(ranks):
    assert_same_run(train(wide_perceptron(), ranks=ranks), train(wide_perceptron()))


def test_split_and_sharded_weights_take_less_memory():
    alone = train(wide_perceptron())
    parallel = train(wide_perceptron("data_layout: 'model_parallel'"), ranks=4)
    sharded = train(wide_perceptron(), "--shard-weights", ranks=4)
    # The weights, their gradients and two moments, in float.
    whole = 4 * 4 * 1111 * (500 + 2 * 1111)
    for report, share in [(parallel, 0.27), (sharded, 0.6)]:
        assert_same_run(report, alone)
        assert report["planned_bytes"] < share * whole


def test_each_sub_grid_gets_its_own_part_of_a_sum_whatever_the_order_of_children():
    np.save("x.npy", np.array([[1.0, 2, 10, 20]]))
    older = "parallel_strategy {{ grid_tag {{ value: {} }} }}".format
    model = data_layer() + metric("second") + metric("first")
    model += layer("a", "x", older(1) + "relu {}") + layer("b", "x", older(2) + "relu {}")
    model += layer("sum", "a b", "cross_grid_sum_slice {}")
    model += layer("second", "sum", older(2) + "reduction {}")
    model += layer("first", "sum", older(1) + "reduction {}")
    report = train(experiment(model), "--num-subgrids=2", ranks=2)
    assert report["metrics"]["train"] == {"first": 6, "second": 60}


def test_the_trace_shows_gradients_travelling_during_the_backward_pass():
    awkward = re.sub("""["']c["']""", lambda _: r"'c\"\\'", wide_perceptron())
    train(awkward, "--trace=trace.json", ranks=2)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    for rank in range(2):
        own = [event for event in events if event["pid"] == rank]
        products = [event for event in own if event["name"].startswith("contract")]
        assert len(products) == 4 * 8
        assert products[2]["args"]["layer"] == 'c"\\'
        bulk = [e for e in own if e.get("cat") == "message" and e["args"]["bytes"] > 1e6]
        start, end = bulk[:2]
        assert (start["ph"], end["ph"], start["id"]) == ("b", "e", end["id"])
        assert sum(start["ts"] < product["ts"] < end["ts"] for product in products) == 4


def test_with_no_launcher_the_ranks_are_threads():
    text = organs("callback { checkpoint { checkpoint_dir: 'saved' } }", epochs=2)
    on_threads = train(text, "--split=depth=2,filter=2")
    assert on_threads["ranks"] == 4
    launched = train(text, "--split=depth=2,filter=2", "--checkpoint_dir=other", ranks=4)
    np.testing.assert_allclose(objectives(on_threads), objectives(launched), 1e-4)
    for name, flags in (("whole", []), ("split", ["--split=height=3"])):
        files = ["--checkpoint=saved", "--input=data/0.npy", f"--output={name}.npy"]
        output_of(tilewise("predict", *files, *flags))
    np.testing.assert_allclose(np.load("split.npy"), np.load("whole.npy"), atol=1e-4)
