"""Saving, resuming, stopping, and the weights that one run hands to another."""

import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    data_layer,
    error_of,
    experiment,
    launch,
    layer,
    objective,
    objectives,
    operator,
    run_files,
    tilewise,
)
from organs import assert_same_state, organs, steps_in, stored

NET = "--prototext=net.prototext"
SAVING = "--checkpoint_dir=saved"
EVERY_STEP = "callback { checkpoint { checkpoint_dir: 'saved' checkpoint_steps: 1 } }"
CONFUSION = "callback { confusion_matrix { prediction: 'logits' label: 'y' } }"


def test_the_flag_saves_each_epoch_and_keeps_the_last_few():
    organs(epochs=5)
    report = run_files(NET, SAVING, ranks=2)
    assert sorted(os.listdir("saved")) == [".lock", *(f"step-{step:08}" for step in (9, 12, 15))]
    folder = Path("saved/step-00000015")
    manifest = json.loads((folder / "manifest.json").read_text())
    checksums = manifest["crc32"] | {
        "manifest.json": (folder / "manifest.crc32").read_text().strip()
    }
    assert checksums == {
        name: f"{zlib.crc32((folder / name).read_bytes()):08x}" for name in checksums
    }
    assert len(checksums) + 1 == len(os.listdir(folder))
    again = run_files(NET, SAVING, ranks=2)
    assert (again["steps"], again["metrics"]) == ([], report["metrics"])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("checkpoint_epochs: 2", [6, 9]),
        ("checkpoint_steps: 4 ckpt_dist_epochs: 1", [3, 4, 6, 8, 9]),
        ("checkpoint_secs: 1e-9", list(range(1, 10))),
        ("", [9]),
    ],
)
def test_the_callback_says_when(settings, expected):
    organs(f"callback {{ checkpoint {{ checkpoint_dir: 'saved' {settings} }} }}")
    run_files(NET, "--keep-checkpoints=20")
    assert steps_in("saved") == expected


def go_back_to(step):
    shutil.rmtree("saved")
    shutil.copytree(f"all/step-{step:08}", f"saved/step-{step:08}")


@pytest.mark.parametrize("flags", [["--split=depth=2"], ["--shard-weights", "--precision=fp16"]])
def test_resuming_on_the_same_split_changes_no_bit(flags):
    organs(EVERY_STEP + CONFUSION)
    command = [NET, *flags, "--keep-checkpoints=20", "--metrics-csv=passes.csv"]
    whole = run_files(*command, ranks=2)
    tables = {path: path.read_text() for path in Path().glob("*.csv")}
    shutil.copytree("saved", "all")
    for step in (4, 6):
        go_back_to(step)
        resumed = run_files(*command, ranks=2)
        assert objectives(resumed) == objectives(whole)[step:]
        assert resumed["metrics"] == whole["metrics"]
        assert_same_state(stored("saved"), stored("all"))
        assert {path: path.read_text() for path in tables} == tables


def test_resuming_on_any_other_split_changes_only_rounding():
    organs(EVERY_STEP)
    whole = run_files(NET, "--split=filter=2", "--keep-checkpoints=20", ranks=2)
    shutil.copytree("saved", "all")
    for ranks, flag in [
        (1, "--poison"),
        (3, "--split=width=3"),
        (3, "--shard-weights"),
        (4, "--split=channel=2,height=2"),
    ]:
        go_back_to(4)
        assert objectives(run_files(NET, flag, ranks=ranks)) == pytest.approx(
            objectives(whole)[4:], rel=1e-5
        )
        assert_same_state(stored("saved"), stored("all"), 1e-4)


def test_more_epochs_and_other_onlookers_are_allowed():
    organs()
    run_files(NET, "--checkpoint_dir=whole")
    run_files(NET, "--checkpoint_dir=first", "--num_epochs=1")
    organs("callback { print {} }")
    assert len(run_files(NET, "--restart_dir=first", SAVING)["steps"]) == 6
    assert_same_state(stored("saved"), stored("whole"))
    assert steps_in("first") == [3]
    assert "past num_epochs" in tilewise(NET, SAVING, "--num_epochs=1").stderr


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("learn_rate: 0.01", "learn_rate: 0.02", "optimizer.adam.learn_rate: 0.01 -> 0.02"),
        ("keep_prob: 0.8", "keep_prob: 0.5", "dropout.keep_prob"),
        ("mini_batch_size: 2", "mini_batch_size: 3", "trainer.mini_batch_size"),
        ("random: true", "", "crop_or_pad.random"),
        ("model {", "model { callback { clip_gradient_norm { value: 1 } }", "clip_gradient_norm"),
    ],
)
def test_a_changed_setting_is_refused_by_name(old, new, expected):
    text = organs(epochs=1)
    run_files(NET, SAVING)
    Path("net.prototext").write_text(text.replace(old, new))
    assert expected in error_of(tilewise(NET, SAVING))


def test_changed_data_is_refused():
    organs(epochs=1)
    run_files(NET, SAVING)
    Path("data/7.npy").unlink()
    assert "the data has changed" in error_of(tilewise(NET, SAVING))


@pytest.mark.parametrize("name", ["0.npy", "7_mask.npy"])
def test_other_contents_are_refused_unless_allowed(name):
    organs(epochs=1)
    run_files(NET, SAVING)
    path = Path("data", name)
    np.save(path, np.load(path).astype("f8") * (1 + 1e-7 * ("mask" not in name)))
    run_files(NET, SAVING, "--num_epochs=2", ranks=2)
    values = np.load(path)
    values[5, 4, 6] = (values[5, 4, 6] + 1) % 3
    np.save(path, values)
    message = error_of(tilewise(NET, SAVING, "--num_epochs=3", ranks=2))
    assert f"data has other {'labels' if 'mask' in name else 'samples'}" in message
    run_files(NET, SAVING, "--num_epochs=3", "--allow-changed-data")
    assert len(run_files(NET, SAVING, "--num_epochs=4")["steps"]) == 3


def test_an_epoch_is_also_saved_by_time():
    write_fragile_model([1, 2, 3, 4, 5, 6, 7, -8], "Log")
    text = Path("net.prototext").read_text()
    Path("net.prototext").write_text(text.replace(EVERY_STEP, ""))
    error_of(tilewise(NET, SAVING, "--checkpoint-interval=1e-9", ranks=2), 1)
    assert steps_in("saved") == [3]
    organs(epochs=4)
    run_files(NET, "--checkpoint_dir=epochs", "--checkpoint-interval=1e-9")
    assert steps_in("epochs") == [6, 9, 12]


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) * 2 // 3] ^= 1
    path.write_bytes(contents)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("*down_kernel.npy", flip_a_bit),
        ("*down_kernel.npy", lambda path: os.truncate(path, 200)),
        ("*down_kernel.npy", Path.unlink),
        ("manifest.json", flip_a_bit),
        ("manifest.json", Path.unlink),
        ("experiment.prototext", flip_a_bit),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, damage):
    organs()
    run_files(NET, SAVING, ranks=2)
    expected = stored("saved")
    damage(next(Path("saved/step-00000009").glob(name)))
    done = tilewise(NET, SAVING, ranks=2)
    assert "'saved/step-00000009' is damaged" in done.stderr
    assert "Resuming from 'saved/step-00000006'" in done.stdout
    assert_same_state(stored("saved"), expected)
    assert Path("saved/step-00000009.damaged").exists()


def test_a_folder_with_no_usable_checkpoint_is_left_alone():
    organs(epochs=1)
    run_files(NET, SAVING)
    manifest = Path("saved/step-00000003/manifest.json")
    manifest.write_text(json.dumps({"version": 99}))
    assert "no good one before it" in error_of(tilewise(NET, SAVING, ranks=2))
    manifest.with_suffix(".crc32").write_text(f"{zlib.crc32(manifest.read_bytes()):08x}")
    assert "format version 99" in error_of(tilewise(NET, SAVING))
    assert steps_in("saved") == [3]
    assert "no checkpoint in 'data'" in error_of(tilewise(NET, "--restart_dir=data"))
    assert "is one checkpoint" in error_of(tilewise(NET, f"--checkpoint_dir={manifest.parent}"))


def test_two_jobs_cannot_share_a_folder():
    organs()
    Path("saved").mkdir()
    with open("saved/.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another job is saving into 'saved'" in error_of(tilewise(NET, SAVING))


def test_a_checkpoint_that_cannot_be_written_costs_none():
    organs()
    run_files(NET, "--checkpoint_dir=whole")
    run_files(NET, SAVING, "--num_epochs=1")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        # LLVM's OpenMP makes a file of 1024 bytes that is named for the process ID. A lower limit
        # leaves it empty, and the next process with that ID dies of a bus error as it reads it.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    done = subprocess.run(
        ["tilewise", NET, SAVING], capture_output=True, text=True, preexec_fn=limit_files
    )
    assert "File too large. The same command resumes from 'saved/step-00000003'" in error_of(
        done, 1
    )
    assert sorted(os.listdir("saved")) == [".lock", "step-00000003"]
    run_files(NET, SAVING)
    assert_same_state(stored("saved"), stored("whole"))


def test_runs_that_are_killed_end_as_one_that_is_not():
    done = launch([sys.executable, ROOT / "bench/crashes.py", "--kills=6"])
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "ranks"), [("SIGTERM", 1), ("SIGINT", 1), ("SIGUSR1", 1), ("SIGUSR1", 2)]
)
def test_a_signal_saves_and_stops(name, ranks):
    organs("callback { checkpoint { checkpoint_dir: 'saved' } }", epochs=100000)
    command = ["mpirun", "-n", "2"] * (ranks > 1) + ["tilewise", NET, "--metrics-csv=passes.csv"]
    job = subprocess.Popen(
        [*command, "--report=stopped.json"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while job.poll() is None and not (
        Path("passes.csv").exists() and "train" in Path("passes.csv").read_text()
    ):
        time.sleep(0.01)
    job.send_signal(getattr(signal, name))
    errors = job.communicate(timeout=300)[1]
    [step] = steps_in("saved")
    assert (job.returncode, errors.count(f"error: stopped by {name} after step {step}.")) == (1, 1)
    assert len(json.loads(Path("stopped.json").read_text())["steps"]) == step
    epochs = f"--num_epochs={step // 3 + 2}"
    run_files(NET, epochs, ranks=ranks)
    run_files(NET, epochs, "--checkpoint_dir=whole", ranks=ranks)
    assert_same_state(stored("saved"), stored("whole"))


def write_fragile_model(samples, middle):
    np.save("x.npy", np.array(samples, np.float32))
    ones = "weights { name: 'w' initializer { constant_initializer { value: 1 } } }"
    model = ones + data_layer() + layer("aside", "x", operator("Acosh"))
    model += layer("y", "x", "weights: 'w' fully_connected { num_neurons: 1 }")
    model += layer("middle", "y", operator(middle)) + layer("loss", "middle", "l2_norm2 {}")
    text = experiment(model + objective("loss") + EVERY_STEP, None, "sgd { learn_rate: 0.01 }", 2)
    Path("net.prototext").write_text(text)


def test_an_objective_that_is_not_finite_names_its_layer_and_keeps_the_checkpoint():
    write_fragile_model([1, 2, 3, 4, 5, -6, 7, 8], "Log")
    message = error_of(tilewise(NET, ranks=2), 1)
    assert "the objective is nan in step 3" in message
    assert "is 'middle' (operator_layer), for sample 5" in message
    assert steps_in("saved") == [1, 2]
    assert np.isfinite(stored("saved")["w"]).all()


def test_weights_that_are_not_finite_are_not_saved():
    write_fragile_model([1, 2, 0, 4], "Sqrt")
    assert "'w' of layer 'y' is not finite after 2 steps" in error_of(tilewise(NET, ranks=2), 1)
    assert steps_in("saved") == [1]


@pytest.mark.parametrize("removed", ["step-*", "*.bin"])
def test_a_saved_model_loads_from_either_of_its_forms(removed):
    organs("callback { save_model { dir: 'my model' } }", epochs=1)
    run_files(NET, "--split=filter=2", ranks=2)
    folder = Path("my model/trainer0/model0")
    weights = stored(folder)
    matrix = (folder / "model_weights_down_kernel_648x1.bin").read_bytes()
    assert np.frombuffer(matrix[:16], "i8").tolist() == [648, 1]
    np.testing.assert_array_equal(np.frombuffer(matrix[16:], "f4"), weights["down_kernel"].ravel())
    for path in folder.glob(removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    callbacks = (
        "callback { load_model { dirs: 'my model' } } callback { save_model { dir: 'copy' } }"
    )
    organs(callbacks + layer("new", "x", "fully_connected { num_neurons: 1 }"), epochs=0)
    assert "this run does not train them" in error_of(tilewise(NET))
    done = tilewise(NET, "--shard-weights", "--load-partial-weights", ranks=3)
    assert "the weights 'new_linearity_weights' are not in 'my model'" in done.stderr
    copy = stored("copy/trainer0/model0")
    shared = copy.keys() & weights.keys()
    assert len(shared) > 8
    assert_same_state(
        {name: copy[name] for name in shared}, {name: weights[name] for name in shared}
    )


def test_weights_that_cannot_be_loaded_are_refused():
    text = organs(epochs=1)
    run_files(NET, SAVING)
    Path("net.prototext").write_text(text.replace("out_channels: 6", "out_channels: 5"))
    assert "but layer 'down' needs 5" in error_of(tilewise(NET, "--load_model_weights_dir=saved"))
    assert "none of the model's" in error_of(tilewise(NET, "--load_model_weights_dir=data"))


@pytest.mark.parametrize("removed", ["step-*", "*.bin"])
def test_trained_weights_must_find_a_layer(removed):
    organs("callback { save_model { dir: 'model' } }", epochs=1)
    run_files(NET)
    for path in Path("model/trainer0/model0").glob(removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    text = organs("callback { load_model { dirs: 'model' } }", epochs=1)
    renamed = text.replace('"down"', '"lower"').replace("'down'", "'lower'")
    Path("net.prototext").write_text(renamed)
    assert "such as 'down_" in error_of(tilewise(NET, ranks=2))
    Path("net.prototext").write_text(renamed.replace("dirs:", "partial: true dirs:"))
    assert len(run_files(NET)["steps"]) == 3


def test_a_checkpoint_of_format_1_resumes():
    shutil.copytree(ROOT / "tests/stored/format-1", "saved")
    np.save("x.npy", np.arange(12.0).reshape(6, 2))
    old = "--prototext=saved/step-00000004/experiment.prototext"
    assert len(run_files(old, SAVING, "--num_epochs=3", "--keep-checkpoints=9")["steps"]) == 5
    run_files(old, "--checkpoint_dir=whole", "--num_epochs=3")
    assert_same_state(stored("saved"), stored("whole"), 1e-6)
