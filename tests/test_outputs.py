"""What a run may replace, and what it does when the file system fails."""

import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import callback, error_of, launch, output_of, run_files, tilewise
from organs import organs, steps_in
from samples import save_hdf5, save_zarr

NET = "--prototext=net.prototext"
SAVING = "--checkpoint_dir=saved"
OUTPUT_FLAGS = [
    ("train", "--report"),
    ("train", "--trace"),
    ("train", "--metrics-csv"),
    ("train", "--write-experiment"),
    ("plan", "--report"),
    ("plan", "--dot"),
    ("describe", "--write-experiment"),
]
needs_strace = pytest.mark.skipif(
    not shutil.which("strace") or "TILEWISE_SANITIZED" in os.environ, reason="needs strace"
)


@pytest.mark.parametrize(("command", "flag"), OUTPUT_FLAGS)
def test_a_flag_replaces_only_its_own_earlier_output(command, flag):
    organs(epochs=1)
    os.symlink("data/0_mask.npy", "link")
    for name in ("net.prototext", "data/../data/3.npy", "link"):
        before = Path(name).read_bytes()
        assert "is an input" in error_of(tilewise(command, NET, f"{flag}={name}", "--overwrite"))
        assert Path(name).read_bytes() == before
    mine = Path("mine")
    mine.write_text("notes")
    assert "--overwrite" in error_of(tilewise(command, NET, f"{flag}=mine"))
    assert mine.read_text() == "notes"
    output_of(tilewise(command, NET, f"{flag}=mine", "--overwrite"))
    output_of(tilewise(command, NET, f"{flag}=mine", "--mini_batch_size=1"))
    with mine.open("a") as file:
        file.write("my remark")
    assert "has been changed" in error_of(tilewise(command, NET, f"{flag}=mine"))
    assert mine.read_text().endswith("my remark")
    assert not list(Path().rglob("*.part"))


def test_two_outputs_cannot_share_a_path():
    organs(epochs=1)
    assert "its own path" in error_of(tilewise(NET, "--report=x", "--metrics-csv=./x", ranks=2))


def test_a_pipe_is_written_directly():
    organs(epochs=1)
    assert '"steps"' in output_of(tilewise(NET, "--report=/dev/stdout"))


@pytest.mark.parametrize(
    ("kind", "settings", "path"),
    [
        ("dump_model_graph", "", "model.dot"),
        ("save_model", "", "trainer0/model0/model_weights_down_kernel_648x1.bin"),
        ("save_images", "layers: 'x' image_format: 'png'", "epoch1-x.png"),
        ("confusion_matrix", "prediction: 'logits' label: 'y'", "train-epoch1.csv"),
        ("dump_mb_indices", "", "trainer0/training_e0_s0_r0-MB_Sample_Indices.txt"),
    ],
)
def test_a_callback_follows_the_same_rule(kind, settings, path):
    organs(callback(kind, settings), epochs=1)
    run_files(NET)
    run_files(NET, "--random_seed=5")
    Path(path).unlink()
    Path(path).write_text("notes")
    assert "--overwrite" in error_of(tilewise(NET))
    assert Path(path).read_text() == "notes"


def predict(output, *flags, source="data/0.npy"):
    return tilewise(
        "predict", "--checkpoint=saved", f"--input={source}", f"--output={output}", *flags
    )


def test_predict_replaces_only_its_own_earlier_output():
    organs(epochs=1)
    run_files(NET, SAVING)
    save_hdf5("study.h5", np.arange(5), "notes")
    save_zarr("mask.zarr", np.arange(5))
    shutil.copy("data/0_mask.npy", "mask.npy")
    for name in ("study.h5", "mask.zarr", "mask.npy"):
        assert "--overwrite" in error_of(predict(name))
        output_of(predict(name, "--overwrite"))
        output_of(predict(name, "--classes"))
    assert "is an input" in error_of(predict("data/*_mask.npy", "--overwrite"))
    with h5py.File("study.h5", "a") as file:
        file["notes"] = np.arange(5)
    assert "has been changed" in error_of(predict("study.h5"))
    Path("mask.zarr/remarks").write_text("mine")
    assert "has been changed" in error_of(predict("mask.zarr"))


def test_a_users_file_in_an_old_checkpoint_is_kept():
    organs(epochs=1)
    run_files(NET, SAVING)
    Path("saved/step-00000003/remarks").write_text("mine")
    run_files(NET, SAVING, "--num_epochs=2", "--keep-checkpoints=1")
    assert steps_in("saved") == [6]
    assert Path("saved/step-00000003.kept/remarks").read_text() == "mine"


def with_fault(fault, *arguments, path=None):
    only = ["-P", Path(path).absolute()] if path else []
    return launch(["strace", "-o", "log", *only, "-e", f"inject={fault}", "tilewise", *arguments])


@needs_strace
def test_a_failed_sync_is_an_error_that_loses_nothing():
    organs(epochs=1)
    run_files(NET, SAVING)
    report = Path("report.json").read_text()
    done = with_fault("fsync:error=EIO", NET, SAVING, "--num_epochs=2")
    assert "Input/output error" in error_of(done, 1)
    assert sorted(os.listdir("saved")) == [".lock", "step-00000003"]
    assert "quota" in error_of(with_fault("fsync:error=EDQUOT", NET, "--report=report.json"), 1)
    assert Path("report.json").read_text() == report


@needs_strace
@pytest.mark.parametrize("name", ["manifest.json", "*down_kernel.npy"])
def test_a_read_error_is_not_damage(name):
    organs(epochs=2)
    run_files(NET, SAVING)
    path = next(Path("saved/step-00000006").glob(name))
    done = with_fault("pread64:error=EIO", NET, SAVING, path=path)
    assert "Input/output error" in error_of(done, 1)
    done = with_fault("pread64:error=EIO:when=1", NET, SAVING, path=path)
    assert "Resuming from 'saved/step-00000006'" in output_of(done)
    assert sorted(os.listdir("saved")) == [".lock", "step-00000003", "step-00000006"]


@needs_strace
def test_other_ranks_never_look_for_a_name_that_is_not_there_yet():
    organs(callback("save_model", "dir: 'saved/model'"), epochs=1)
    rank = ["tilewise", NET, SAVING, "--metrics-csv=saved/passes.csv", "--split=depth=2"]
    traced = ["strace", "-o", "log", "-e", "trace=%file", *rank]
    output_of(launch(["mpirun", "-n", 1, *rank, ":", "-n", 1, *traced]))
    looks = re.findall(r'^(?!execve).*[/"]saved[/"].*', Path("log").read_text(), re.MULTILINE)
    assert looks
    assert [line for line in looks if "ENOENT" in line] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", NET, "--dot=plan.dot"],
        ["train", NET, "--keep-checkpoints=2"],
        ["train", NET, "--checkpoint-interval=2"],
        ["train", NET, "--load-partial-weights"],
        ["plan", NET, "--tensorboard=board"],
        ["describe", NET, "--report=report.json"],
        ["predict", "--checkpoint=a", "--input=b", "--output=c", "--report=report.json"],
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(arguments):
    organs(epochs=1)
    assert arguments[-1].split("=")[0] in error_of(tilewise(*arguments))
