"""Tests that need more than a usual machine gives. An environment variable turns each on."""

import json
import os
import shlex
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
    opt_in,
    stored_weights,
    train,
    written_values,
)
from volumes import segmentation


@opt_in("TILEWISE_TEST_LARGE", "19 GiB of memory")
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_tensor_of_more_than_2_to_the_31_entries_is_right_at_its_far_end(ranks):
    shape = [8, 1030, 512, 512]
    assert np.prod(shape) > 2**31
    random = np.random.default_rng(3)
    pattern = random.normal(size=(8, 7, 5, 3)).astype(np.float32)
    kernel = random.normal(size=(1, 8, 2, 2, 2))
    np.save("x.npy", pattern[None])
    model = data_layer() + stored_weights("w", kernel) + objective("loss") + metric("tail")
    model += layer("big", "x", f"tessellate {{ dims: {shape} }}") + layer("act", "big", "relu {}")
    model += layer(
        "conv",
        "act",
        "weights: 'w' convolution { out_channels: 1 kernel_size: 2 stride: 2 has_bias {} }",
    )
    model += layer("last", "conv", "slice { axis: 1 slice_points: [514, 515] }")
    model += layer("loss", "last", "l2_norm2 {}")
    model += layer("end", "act", "slice { axis: 1 slice_points: [1028, 1030] }")
    model += layer("tail", "end", "l2_norm2 {}")
    text = experiment(model, optimizer="sgd { learn_rate: 1e-6 }")
    report = train(text, f"--split=depth={ranks}", "--write-experiment=out.prototext", ranks=ranks)

    places = np.ix_(range(8), np.arange(1028, 1030) % 7, np.arange(512) % 5, np.arange(512) % 3)
    end = pattern[places].clip(0).astype(float).reshape(8, 2, 256, 2, 256, 2)
    last = np.einsum("cdhiwj,cdij->hw", end, kernel[0])
    assert report["metrics"]["train"]["tail"] == pytest.approx((end**2).sum(), rel=1e-5)
    assert report["steps"][0]["objective"] == pytest.approx((last**2).sum(), rel=1e-5)
    gradient = 2 * np.einsum("cdhiwj,hw->cdij", end, last)
    change = (kernel.ravel() - written_values("out.prototext", "w")) / 1e-6
    assert change == pytest.approx(gradient.ravel(), abs=1e-4 * abs(gradient).max())


ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def succeed(*command):
    done = launch(command)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def hosts():
    """Two network namespaces, joined by a cable and to nothing else."""
    names = [f"tilewise-{os.getpid()}-{i}" for i in range(2)]
    try:
        for name in names:
            succeed("ip", "netns", "add", name)
        succeed(
            "ip",
            "-n",
            names[0],
            "link",
            "add",
            "cable",
            "type",
            "veth",
            "peer",
            "cable",
            "netns",
            names[1],
        )
        for name, address in zip(names, ADDRESSES, strict=True):
            succeed("ip", "-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for link in ["cable", "lo"]:
                succeed("ip", "-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            launch(["ip", "netns", "delete", name])


def on_host(name):
    """A command that runs its further arguments, as a shell's line, under that host's name."""
    return [
        "ip",
        "netns",
        "exec",
        name,
        "unshare",
        "--uts",
        "sh",
        "-c",
        f'hostname {name} && eval "$*"',
        "sh",
    ]


@opt_in("TILEWISE_TEST_HOSTS", "root and iproute2")
def test_a_job_across_two_hosts_over_tcp_matches_one_rank(hosts, monkeypatch):
    alone = train(segmentation(side=24))
    agent = Path("remote-shell").absolute()
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(on_host(hosts[1]))} "$@"\n')
    agent.chmod(0o755)
    monkeypatch.setenv("PRTE_MCA_plm_ssh_agent", str(agent))
    monkeypatch.setenv("OMPI_MCA_btl", "self,sm,tcp")
    places = ",".join(f"{address}:2" for address in ADDRESSES)
    flags = "--split=depth=2,filter=2 --shard-weights --threads=1 --report=split.json"
    succeed(
        *on_host(hosts[0]),
        f"mpirun --host {places} --bind-to none tilewise --prototext=net.prototext {flags}",
    )
    split = json.loads(Path("split.json").read_text())
    assert split["ranks"] == 4
    assert_same_run(split, alone)
    [cable] = json.loads(succeed("ip", "-n", hosts[0], "-s", "-j", "link", "show", "cable"))
    assert min(cable["stats64"][way]["bytes"] for way in ["rx", "tx"]) > 3e6
