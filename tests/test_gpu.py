"""The GPU back end: on a GPU if there is one, and on an emulated one wherever CUDA is installed."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    assert_same_run,
    data_layer,
    error_of,
    experiment,
    launch,
    layer,
    objective,
    objectives,
    stored_weights,
    tilewise,
    train,
    with_algorithm,
    written_values,
)
from gpus import LIBRARIES, needs_toolkit, network
from organs import assert_same_state, organs, stored


@pytest.fixture(params=["real", "emulated"])
def gpu(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    Path("probe.prototext").write_text(network())
    done = tilewise("--prototext=probe.prototext", "--device=gpu", "--num_epochs=0")
    if done.returncode == 2 and "no GPU" in done.stderr:
        pytest.skip("there is no GPU")


def write_benchmark(name):
    code = (
        f"import networks, pathlib; networks.SPEED['{name}']().write(pathlib.Path('{Path.cwd()}'))"
    )
    assert launch(["env", "-C", ROOT / "bench", sys.executable, "-B", "-c", code]).returncode == 0


def run_device_tests(*arguments, launcher=()):
    command = [
        "env",
        "TILEWISE_TEST_DEVICE=gpu",
        *launcher,
        "tilewise_tests",
        "-ts=device",
        *arguments,
    ]
    done = launch(command)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"assertions: *(\d+)", done.stdout)[1]) > 20


@pytest.mark.parametrize(
    "cases",
    ["-tc=primitives*", "-tc=random*", "-tc=attention*", "-tce=primitives*,random*,attention*"],
)
def test_every_primitive_matches_the_reference(gpu, cases, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_GPUS", "1" if "random" in cases[:10] else "2")
    run_device_tests(cases)


@pytest.mark.parametrize("cards", [1, 2])
def test_split_networks_match_the_reference(gpu, cards, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_GPUS", str(cards))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(cards))))
    run_device_tests("--no-skip", "-tc=split networks*", launcher=["mpirun", "-n", 2])
    assert not gpu or (gpu()["all_reduces"] > 0) == (cards == 2)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, []),
        (1, ["--no-gpu-graphs"]),
        (1, ["--poison", "--exact-convolution"]),
        (2, ["--split=height=2"]),
        (2, ["--split=height=2", "--gpu-messages=mpi"]),
        (4, ["--split=sample=2,filter=2", "--shard-weights"]),
    ],
)
def test_training_matches_the_cpu(gpu, ranks, flags, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_GPUS", "4")
    text = network(epochs=3)
    expected = train(text, "--write-experiment=cpu.prototext")
    if gpu:
        # The self-check's calls are not to be counted.
        train(text, "--device=gpu", "--exit_after_setup", *flags, ranks=ranks)
        gpu()
    report = train(text, "--device=gpu", "--write-experiment=gpu.prototext", *flags, ranks=ranks)
    assert_same_run(report, expected)
    kernels = [written_values(f"{device}.prototext", "conv_kernel") for device in ("cpu", "gpu")]
    assert kernels[1] == pytest.approx(kernels[0], abs=1e-5)
    if gpu:
        counts = gpu()
        assert counts["convolutions"] > 0
        is_staged = "--gpu-messages=mpi" in flags
        assert (counts["replays"] == 0) == (is_staged or "--no-gpu-graphs" in flags)
        assert (counts["exchanges"] > 0) == (ranks > 1 and not is_staged)


@pytest.mark.parametrize("ranks", [1, 2])
def test_layers_run_on_the_devices_that_they_name(gpu, ranks):
    text = network(on={"norm": "device_allocation: 'CPU'", "dense": "device_allocation: 'cpu'"})
    flags = ["--default-device=gpu", "--trace=trace.json", f"--split=height={ranks}"]
    assert_same_run(train(text, *flags, ranks=ranks), train(text))
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {"move to CPU norm", "move to GPU elu", "move to CPU dense"} <= {
        e["name"] for e in events
    }


@pytest.mark.parametrize(("precision", "error"), [("tf32", 2e-3), ("fp16", 2e-3), ("bf16", 2e-2)])
def test_lower_precisions_follow_float(gpu, precision, error):
    exact = objectives(train(network()))
    rough = objectives(train(network(), "--device=gpu", f"--precision={precision}"))
    assert rough == pytest.approx(exact, rel=error)
    # A real card is free to keep so small a product off its tensor cores.
    assert rough != pytest.approx(exact, rel=2e-6) or (precision == "tf32" and not gpu)


def test_micro_batches_keep_their_samples_while_the_next_are_read(gpu):
    wide = "tessellate { dims: [8, 256, 192] }"
    text = network(norm=False).replace("identity {}", wide).replace("_i: 2", "_i: 64")
    flags = ["--device=gpu", "--mini_batch_size=4", "--num_epochs=1"]
    whole = train(text, *flags)
    limit = f"--memory-limit={(3 << 29) + whole['planned_bytes'] * 2 // 3}"
    assert "micro-batches" in tilewise("plan", "--prototext=net.prototext", *flags, limit).stdout
    assert_same_run(train(text, *flags, limit), whole)


def test_threads_share_the_reading_of_a_large_tile(gpu):
    x = np.random.default_rng(1).normal(size=(7, 3, 1001, 301)).astype(np.float32)
    np.save("x.npy", x.reshape(7, -1))
    layers = data_layer() + layer("image", "x", "reshape { dims: [3, 1001, 301] }")
    layers += stored_weights("w", np.sign(x[0]).astype(float))
    layers += layer("w", "", "weights: 'w' weights_layer { dims: [3, 1001, 301] }")
    layers += layer("both", "image w", "hadamard {}") + layer("loss", "both", "reduction {}")
    text = experiment(layers + objective("loss"), batch=1)
    report = train(text, "--device=gpu", "--threads=3", "--split=width=2", ranks=2)
    expected = (x.astype(float) * np.sign(x[0])).sum(axis=(1, 2, 3))
    assert objectives(report) == pytest.approx(expected, rel=1e-6, abs=1e-2)


def test_callbacks_see_the_gpus_weights(gpu):
    text = network("callback { check_gradients { execution_modes: 'test' } }", norm=False, epochs=1)
    report = train(text, "--device=gpu", "--gradient-check-limit=3", "--profile")
    assert report["gradient_check"] == {"entries": 12, "failures": 0}


def test_kfac_and_schedules_follow_the_cpu(gpu):
    extra = (
        "callback { poly_learning_rate { power: 1 max_iter: 9 } } callback { mixup { alpha: 1 } }"
    )
    text = with_algorithm(network(extra), "KFAC", "sgd { stopping_criteria { max_batches: 3 } }")
    expected = objectives(train(text))
    assert objectives(train(text, "--device=gpu")) == pytest.approx(expected, rel=1e-4)


def test_a_step_allocates_nothing_and_waits_only_for_its_outputs(emulated):
    counts = []
    # The first run may have the self-check.
    for epochs in (1, 3, 5):
        train(network(epochs=epochs), "--device=gpu")
        counts.append(emulated())
    # Each of six more steps is sent one buffer, takes two inputs from it and gives two outputs.
    # The host waits before and after it copies an output.
    assert counts[2] - counts[1] == {"replays": 6, "copies": 30, "host_copies": 18, "waits": 24}


def test_the_plan_is_what_a_run_takes(emulated):
    report = train(network(), "--device=gpu")
    assert (
        tilewise(
            "plan", "--prototext=net.prototext", "--device=gpu", "--report=plan.json"
        ).returncode
        == 0
    )
    assert json.loads(Path("plan.json").read_text())["planned_bytes"] == report["planned_bytes"]


def test_a_convolution_that_cudnn_lacks_runs_with_a_notice(emulated, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_CUDNN", "0")
    assert_same_run(train(network(), "--device=gpu"), train(network()))
    assert (
        "notice: cuDNN has no kernel"
        in tilewise("--prototext=net.prototext", "--device=gpu").stderr
    )


@pytest.mark.parametrize("name", ["resnet18", "unet3d"])
def test_cudnn_has_an_engine_for_each_convolution_of_the_benchmarks(emulated, name, monkeypatch):
    write_benchmark(name)
    for architecture in ("80", "90"):
        monkeypatch.setenv("TILEWISE_EMULATED_ARCHITECTURE", architecture)
        for precision in ("fp32", "tf32", "bf16"):
            flags = ["--device=gpu", f"--precision={precision}", "--exit_after_setup"]
            done = tilewise("--prototext=experiment.prototext", *flags)
            assert (done.returncode, "no kernel" in done.stderr) == (0, False)


def test_kernels_are_compiled_once_and_damaged_ones_again(emulated, monkeypatch):
    train(network(epochs=0), "--device=gpu")
    shutil.copytree(Path(os.environ["TILEWISE_CACHE"], "checks"), "cache/checks")
    monkeypatch.setenv("TILEWISE_CACHE", "cache")
    Path("net.prototext").write_text(network())
    done = tilewise("plan", "--prototext=net.prototext", "--device=gpu", "--compile-for=sm_90")
    assert re.search(r"Kernels for sm_90: [1-9]\d* compiled", done.stdout)
    emulated()
    first = train(network(), "--device=gpu")
    assert emulated()["compilations"] == 0
    for path in Path("cache/kernels").iterdir():
        path.write_bytes(path.read_bytes()[:-900] + bytes(900))
    assert objectives(train(network(), "--device=gpu")) == objectives(first)
    assert emulated()["compilations"] > 0
    monkeypatch.setenv("TILEWISE_CACHE", "net.prototext")
    done = tilewise("--prototext=net.prototext", "--device=gpu", "--num_epochs=0")
    assert (done.returncode, "notice: cannot keep compiled kernels" in done.stderr) == (0, True)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("GPUS", 0, "there is no GPU.*--device=cpu"),
        (
            "BYTES",
            # Just more than cuBLAS's workspace.
            33_600_000,
            r"cannot allocate .* on the GPU \(emulated\), which has .* free.*--memory-limit",
        ),
        ("BYTES", 9_000_000, "no memory left for cuBLAS.*--memory-limit"),
    ],
)
def test_a_missing_or_small_gpu_is_one_clear_error(
    emulated, monkeypatch, ranks, setting, value, message
):
    train(network(epochs=0), "--device=gpu")
    monkeypatch.setenv(f"TILEWISE_EMULATED_{setting}", str(value))
    Path("net.prototext").write_text(network())
    done = tilewise("--prototext=net.prototext", "--device=gpu", ranks=ranks)
    assert re.search(message, error_of(done))


def test_ranks_that_share_a_gpu_say_so_and_refuse_nccl(emulated):
    Path("net.prototext").write_text(network(epochs=0))
    flags = ["--prototext=net.prototext", "--device=gpu"]
    assert "through the host and MPI, since ranks share" in tilewise(*flags, ranks=2).stderr
    assert "ranks share a GPU" in error_of(tilewise(*flags, "--gpu-messages=nccl", ranks=2))


def test_a_host_without_a_gpu_is_told_so_and_can_still_plan(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("net.prototext").write_text(network(on={"conv": "device_allocation: 'gpu'"}))
    assert re.search("no GPU.*--device=cpu", error_of(tilewise("--prototext=net.prototext")))
    for flags in (["--device=cpu"], ["--disable_cuda"]):
        assert tilewise("--prototext=net.prototext", *flags).returncode == 0
    assert (
        tilewise("plan", "--prototext=net.prototext", "--ranks=4", "--split=auto").returncode == 0
    )
    assert tilewise("describe", "--prototext=net.prototext").stdout.count("device: GPU") == 2


def volume_convolution(channels, side, window="kernel_size: 3 padding: 1"):
    """Two samples through a convolution with a data gradient."""
    np.save("x.npy", np.ones((2, channels), np.float32))
    text = data_layer() + layer("voxel", "x", f"reshape {{ dims: {[channels, 1, 1, 1]} }}")
    text += layer("scaled", "voxel", "channelwise_scale_bias {}")
    text += layer("image", "scaled", f"tessellate {{ dims: {[channels, *[side] * 3]} }}")
    text += layer("conv", "image", f"convolution {{ out_channels: {channels} {window} }}")
    text += layer("loss", "conv", "l2_norm2 {}") + objective("loss")
    return experiment(text, optimizer="sgd { learn_rate: 0.1 }", batch=2)


@pytest.mark.parametrize(("version", "allows_forward"), [(91400, False), (91500, True)])
def test_engines_with_errata_are_not_chosen(emulated, monkeypatch, version, allows_forward):
    monkeypatch.setenv("TILEWISE_EMULATED_CUDNN_VERSION", str(version))
    train(network(epochs=0), "--device=gpu")
    emulated()
    train(volume_convolution(320, 4), "--device=gpu", "--precision=bf16")
    counts = emulated()
    assert counts["convolutions"] == 3
    assert (counts["data_engine_23"], counts["forward_engine_23"]) == (0, allows_forward)


@pytest.mark.parametrize(
    ("window", "has_notice"),
    [
        ("kernel_size: 1", False),
        ("kernel_size: 2 stride: 2", False),
        ("kernel_size: 3 stride: 2 padding: 1", True),
    ],
)
def test_the_generic_engine_is_avoided_or_named(emulated, window, has_notice):
    Path("net.prototext").write_text(volume_convolution(32, 128, window))
    done = tilewise("--prototext=net.prototext", "--device=gpu", "--exit_after_setup")
    assert done.returncode == 0, done.stderr
    assert ("generic engine" in done.stderr) == has_notice


@pytest.mark.parametrize(
    ("fault", "message"),
    [("network_error", "NCCL failed.*remote"), ("silent_network", "has waited 3 s for NCCL")],
)
def test_a_fault_of_the_network_ends_the_job(emulated, monkeypatch, fault, message):
    for name, value in {"EMULATED_GPUS": "2", "EMULATED_FAULT": fault, "GPU_TIMEOUT": "3"}.items():
        monkeypatch.setenv(f"TILEWISE_{name}", value)
    Path("net.prototext").write_text(network())
    for ranks in (1, 2):
        done = tilewise(
            "--prototext=net.prototext", "--device=gpu", "--split=height=2", ranks=ranks
        )
        assert (done.returncode, done.stderr.count("error:")) == (1, 1), done.stderr
        assert re.search(message, done.stderr)
    monkeypatch.setenv("TILEWISE_GPU_TIMEOUT", "soon")
    assert "positive number" in error_of(tilewise("--prototext=net.prototext", "--device=gpu"))


def test_ranks_agree_on_tuned_engines_and_later_runs_reuse_them(emulated, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_GPUS", "2")
    flags = ["--device=gpu", "--tune-convolutions"]
    expected = train(network())
    engines = []
    for _ in range(3):
        assert_same_run(train(network(), *flags, ranks=2), expected)
        engines.append({name: times for name, times in emulated().items() if "engine" in name})
    assert sum(engines[0].values()) > sum(engines[1].values())
    assert engines[1] == engines[2]
    assert all(times % 2 == 0 for times in engines[1].values())


def test_the_plan_counts_the_launches_of_a_step(emulated):
    text = volume_convolution(8, 8)
    for _ in range(2):
        train(text, "--device=gpu", "--no-gpu-graphs")
        counts = emulated()
    done = tilewise("plan", "--prototext=net.prototext", "--device=gpu", "--report=plan.json")
    plan = json.loads(Path("plan.json").read_text())
    assert plan["gpu_launches"] == counts["kernels"] + counts["products"] + counts["convolutions"]
    assert plan["gpu_convolution_bytes"] == 3 * 4 * (2 * 2 * 8**4 + 8 * 8 * 27) < plan["gpu_bytes"]
    assert f"A GPU's step: {plan['gpu_launches']} launches" in done.stdout


def test_the_program_needs_no_cuda_library_to_start():
    assert not re.search(
        "libcu(?!rl)|libnv|libnccl", launch(["ldd", shutil.which("tilewise")]).stdout
    )
    Path("lib").mkdir()
    shutil.copy(LIBRARIES / "libtilewise.so", "lib")
    Path("net.prototext").write_text(network())
    command = [
        "env",
        "LD_PRELOAD=lib/libtilewise.so",
        "tilewise",
        "--prototext=net.prototext",
        "--device=gpu",
    ]
    assert "this build has no GPU back end" in error_of(launch(command))
    Path("lib/libtilewise_cuda.so").write_text("damaged")
    assert "cannot load the GPU back end" in error_of(launch(command))


@needs_toolkit
@pytest.mark.skipif("TILEWISE_SANITIZED" in os.environ, reason="the release build covers it")
@pytest.mark.parametrize("name", ["lenet", "mlp", "resnet18", "cosmoflow", "unet3d", "transformer"])
def test_nvrtc_compiles_the_kernels_of_the_benchmarks(name):
    write_benchmark(name)
    done = launch(
        [sys.executable, ROOT / "tools/compile_kernels.py", ".", "--precisions", "fp32", "bf16"]
    )
    assert done.returncode == 0, done.stderr


@needs_toolkit
def test_an_architecture_that_the_toolkit_lacks_is_refused():
    Path("net.prototext").write_text(network())
    done = tilewise("plan", "--prototext=net.prototext", "--device=gpu", "--compile-for=sm_11")
    assert re.search("cannot compile for sm_11, only for .*sm_90", error_of(done))


@pytest.mark.usefixtures("gpu")
def test_checkpoints_pass_between_devices_and_predict_on_both():
    text = organs()
    train(text, "--checkpoint_dir=whole")
    train(text, "--checkpoint_dir=saved", "--num_epochs=1")
    train(text, "--checkpoint_dir=saved", "--device=gpu", "--split=depth=2", ranks=2)
    assert_same_state(stored("saved"), stored("whole"), 1e-3)
    for device in ("cpu", "gpu"):
        files = ["--checkpoint=saved", "--input=data/0.npy", f"--output={device}.npy"]
        assert tilewise("predict", *files, f"--device={device}", ranks=2).returncode == 0
    np.testing.assert_allclose(np.load("gpu.npy"), np.load("cpu.npy"), atol=1e-4)
