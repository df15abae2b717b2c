"""TensorBoard events, the table of metrics, pictures and confusion matrices."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from driver import objectives, train
from organs import organs
from PIL import Image
from samples import dumped
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

DUMP = "callback { dump_outputs { layers: 'x y logits' directory: 'seen' format: 'npy' } }"


def board(folder="board"):
    return EventAccumulator(folder, size_guidance={"images": 0, "scalars": 0}).Reload()


def pixels_of(event):
    return np.array(Image.open(io.BytesIO(event.encoded_image_string)))


def picture(volume):
    panels = np.hstack(volume[:, volume.shape[1] // 2])
    return 255 * (panels - panels.min()) / np.ptp(panels)


def test_tensorboard_reads_scalars_and_slices():
    report = train(organs(DUMP), "--tensorboard=board", "--split=depth=3", ranks=3)
    events = board()
    steps = events.Scalars("step/objective")
    assert [event.step for event in steps] == list(range(1, 10))
    assert [event.value for event in steps] == pytest.approx(objectives(report))
    last = events.Scalars("validation/loss")[-1]
    assert (last.step, last.value) == (9, pytest.approx(report["metrics"]["validation"]["loss"]))
    for name in ("x", "y", "logits"):
        found = pixels_of(events.Images(f"validation/{name}")[-1])
        np.testing.assert_allclose(found, picture(dumped(name, "validation")[-3]), atol=0.51)


def test_a_resumed_run_replaces_the_events_that_were_lost():
    flags = ["--tensorboard=board", "--checkpoint_dir=saved"]
    train(organs(), *flags)
    shutil.rmtree("saved/step-00000009")
    train(organs(), *flags)
    assert [event.step for event in board().Scalars("step/objective")] == list(range(1, 10))
    assert [event.step for event in board().Scalars("train/loss")] == [3, 6, 9]


@pytest.mark.parametrize(
    ("strategy", "count"),
    [
        ("track_sample_ids { num_tracked_images: 2 }", 2),
        ("categorical_accuracy { accuracy_layer_name: 'loss' match_type: MATCH }", 3),
        ("categorical_accuracy { accuracy_layer_name: 'loss' match_type: NOMATCH }", 0),
    ],
)
def test_lbann_summaries(strategy, count):
    images = f"image_source_layer_name: 'x' epoch_interval: 2 selection_strategy {{ {strategy} }}"
    callbacks = [
        "summary { batch_interval: 4 mat_interval: 6 }",
        f"summarize_images {{ {images} }}",
    ]
    extra = "summarizer { dir: 'board' }" + "".join(f"callback {{ {text} }}" for text in callbacks)
    train(organs(extra, epochs=4), ranks=2)
    events = board()
    assert [event.step for event in events.Scalars("step/objective")] == [4, 8, 12]
    assert [event.step for event in events.Scalars("weights/down_kernel/norm")] == [6, 12]
    steps = [[event.step for event in events.Images(tag)] for tag in events.Tags()["images"]]
    assert steps == [[6, 12]] * count


def test_the_table_has_each_pass_and_keeps_names_as_text():
    named = """metric { layer_metric { layer: 'loss' name: '=1+"2",3' } }"""
    report = train(organs(named, epochs=2), "--metrics-csv=out/passes.csv", ranks=2)
    header, *rows = csv.reader(Path("out/passes.csv").read_text().splitlines())
    assert header == ["mode", "epoch", "step", "objective", "loss", '\'=1+"2",3']
    assert [" ".join(row[:3]) for row in rows] == [
        "train 0 3",
        "validation 0 3",
        "train 1 6",
        "validation 1 6",
    ]
    assert float(rows[-1][4]) == report["metrics"]["validation"]["loss"]


def test_confusion_matrices_count_each_voxel():
    callback = "callback { confusion_matrix { prediction: 'logits' label: 'y' prefix: 'out/' } }"
    train(organs(DUMP + callback, epochs=1), "--split=width=2", ranks=2)
    for mode, name in [("training", "train"), ("validation", "validation")]:
        cells = 3 * dumped("logits", mode).argmax(1) + dumped("y", mode)[:, 0].astype(int)
        expected = np.bincount(cells.ravel(), minlength=9).reshape(3, 3) / cells.size
        assert np.loadtxt(f"out/{name}-epoch1.csv", delimiter=",") == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "tolerance"), [("png", 0.51), ("jpg", 12)])
def test_saved_images(kind, tolerance):
    callback = (
        f"callback {{ save_images {{ layers: 'x' image_format: '{kind}' image_prefix: 'a-' }} }}"
    )
    train(organs(DUMP + callback, epochs=1), ranks=2)
    with Image.open(f"a-epoch1-x.{kind}") as image:
        np.testing.assert_allclose(np.array(image), picture(dumped("x")[0]), atol=tolerance)
