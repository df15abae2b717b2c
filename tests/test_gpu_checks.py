"""What finds a faulty GPU: `tilewise doctor`, the self-check at the first use, and the bundle."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from driver import ROOT, error_of, launch, tilewise
from gpus import LIBRARIES, needs_toolkit, network


def check(*arguments):
    return launch([sys.executable, "-B", ROOT / "bench/check.py", *arguments])


def test_doctor_reports_a_host_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = tilewise("doctor")
    assert done.returncode == 0, done.stderr
    for line in (r"CPU +\w+ kernels", "MPI +.*MPI", "Variable +CUDA_VISIBLE", "GPUs +.*no GPU"):
        assert re.search(f"^{line}", done.stdout, re.MULTILINE), done.stdout
    assert "The CPU passes all 8 checks" in done.stdout
    assert tilewise("doctor", ranks=2).stdout.count("with 2 rank(s)") == 1
    assert "no GPU to check" in error_of(tilewise("doctor", "--device=gpu"))
    assert "--split has no effect on doctor" in error_of(tilewise("doctor", "--split=auto"))


def test_doctor_checks_each_gpu(emulated, monkeypatch):
    monkeypatch.setenv("TILEWISE_EMULATED_GPUS", "2")
    done = tilewise("doctor", "--device=gpu")
    assert done.returncode == 0, done.stdout
    assert re.findall(r"(GPU \d) passes all 20 checks", done.stdout) == ["GPU 0", "GPU 1"]
    for library in ("Driver", "NVRTC", "cuBLAS", "cuDNN", "NCCL"):
        assert re.search(rf"^{library} +.*\d\.\d.* \(/", done.stdout, re.MULTILINE), done.stdout


@pytest.mark.parametrize(
    ("fault", "culprit", "version"),
    [
        ("zero_gradients", "3-D convolution in fp32", 13001),
        ("wrong_engine", "3-D convolution in bf16", 13002),
    ],
)
def test_a_faulty_gpu_fails_doctor_and_does_not_train(
    emulated, monkeypatch, fault, culprit, version
):
    monkeypatch.setenv("TILEWISE_EMULATED_FAULT", fault)
    monkeypatch.setenv("TILEWISE_EMULATED_DRIVER_VERSION", str(10 * version))
    Path("net.prototext").write_text(network())
    for ranks in (1, 2):
        done = tilewise("--prototext=net.prototext", "--device=gpu", "--report=r.json", ranks=ranks)
        assert (done.returncode, done.stderr.count("error:")) == (1, 1)
        assert re.search(f"fails its self-check.*{culprit} is off", done.stderr)
        assert not Path("r.json").exists()
    done = tilewise("doctor")
    assert done.returncode == 1
    assert f"GPU 0 FAILS:\n  {culprit}" in done.stdout


def test_a_pass_is_remembered_for_one_driver_and_cudnn(emulated, monkeypatch):
    Path("net.prototext").write_text(network())

    def is_checked(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"TILEWISE_EMULATED_{name}", value)
        done = tilewise("--prototext=net.prototext", "--device=gpu", "--exit_after_setup")
        assert done.returncode == 0, done.stderr
        return emulated()["convolutions"] > 0

    assert [is_checked(DRIVER_VERSION="13110"), is_checked()] == [True, False]
    assert [is_checked(CUDNN_VERSION="91901"), is_checked()] == [True, False]
    monkeypatch.setenv("TILEWISE_EMULATED_FAULT", "zero_gradients")
    assert tilewise("doctor").returncode == 1
    assert tilewise("--prototext=net.prototext", "--device=gpu").returncode == 1


@pytest.mark.parametrize(
    ("fault", "part"),
    [
        ("", "NCCL on one rank"),
        ("zero_gradients", "split windows"),
        ("wrong_engine", "U-Net convolutions"),
        ("lost_halo", "NCCL on one rank"),
    ],
)
def test_planted_faults_fail_the_bundle(emulated, monkeypatch, fault, part):
    monkeypatch.setenv("TILEWISE_EMULATED_FAULT", fault)
    done = check("reference", f"--match=^{part}$", "--scale=1")
    assert sorted(os.listdir("logs")) == ["reference.json", "reference.log"]
    summary = json.loads(Path("logs/reference.json").read_text())
    assert (done.returncode, summary["verdict"]) == ((1, "failed") if fault else (0, "passed"))
    assert [one["name"] for one in summary["results"]] == [part]
    assert (
        "is NOT correct" in (log := Path("logs/reference.log").read_text()) or ", not " in log
    ) == bool(fault)


def test_the_bundle_carries_on_past_failures_and_passes_nothing_that_has_not_run(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = check("reference")
    assert done.returncode == 1, done.stderr
    for part in ("doctor", "primitives", "split networks on 2 ranks"):
        assert re.search(rf"^{part} +FAILED .*no GPU", done.stdout, re.MULTILINE), done.stdout
    assert check("reference", "--minutes=0").returncode == 3
    assert check("sanitizers", "--match=nothing").returncode == 3


@needs_toolkit
@pytest.mark.skipif("TILEWISE_SANITIZED" in os.environ, reason="the bundle is a release build")
def test_the_bundles_binaries_search_only_the_bundle(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import gpu_bundle

    monkeypatch.setattr(
        gpu_bundle, "PROGRAMS", [x for x in gpu_bundle.PROGRAMS if "bench" not in x]
    )
    folder = Path("bundle").resolve()
    gpu_bundle.gather(Path(sys.prefix).resolve(), LIBRARIES.parent, folder)
    for binary in [*folder.glob("bin/*"), *folder.glob("lib/*"), *folder.glob("python/*/*.so")]:
        dynamic = subprocess.check_output(["readelf", "-d", binary], text=True)
        for path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic):
            assert Path(path.replace("$ORIGIN", str(binary.parent))).resolve() == folder / "lib"
    done = launch([folder / "with", "tilewise", "doctor", "--device=cpu"])
    assert str(folder / "lib/libtilewise.so") in done.stdout, done.stderr


@needs_toolkit
@pytest.mark.parametrize("major", [12, 13])
def test_a_library_that_the_process_has_is_the_one_that_is_used(major):
    code = (
        f"int cublasGetProperty(int part, int* value) {{ *value = part ? 7 : {major}; return 0; }}"
    )
    Path("own.c").write_text(code)
    Path("load.c").write_text(
        "#include <dlfcn.h>\n"
        '__attribute__((constructor)) void load() { dlopen("./own.so", RTLD_NOW); }'
    )
    for name, soname in (("own", f"libcublas.so.{major}"), ("load", "load.so")):
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", f"{name}.c", f"-o{name}.so"],
            check=True,
        )
    done = launch(["env", "LD_PRELOAD=./load.so", "tilewise", "doctor"])
    assert re.search(rf"cuBLAS +{major}\.7\.7 \(.*own\.so\)", done.stdout), done.stdout
