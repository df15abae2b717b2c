"""Compiled modules under mpirun and torchrun."""

import sys
from pathlib import Path

import pytest
from driver import launch, output_of, python

START = f"""
import copy, os, sys
sys.path.append({str(Path(__file__).parent)!r})
import numpy as np, pytest, torch, tilewise as tw
from compiled import CUTS, Does, gradients, unet

def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)

torch.manual_seed(0)
x = torch.randn(2, 4, 8, 8, 8)
"""


def test_the_jobs_processes_are_the_ranks():
    script = """
for split in ({"depth": 3}, {"filter": 3}, "auto", None):
    for name in ("unet", "shifted windows", "spectral"):
        torch.manual_seed(0)
        net = CUTS[name]()
        module = copy.deepcopy(net)
        with torch.no_grad():
            for one in module.parameters():
                one += tw.rank()
        tw.compile(module, split=split)
        for one in (net, module):
            one(x).square().mean().backward()
        close((module(x), gradients(module)), (net(x), gradients(net)))
        close(module.state_dict(), net.state_dict())

np.save(f"x{tw.rank()}.npy", x)
tw.compile(torch.nn.Tanh(), split={"width": 3})(x)
close(module(tw.open("x0.npy")), net(x))

torch.manual_seed(tw.rank())
masks = tw.compile(torch.nn.Dropout(), split={"width": 3})(x)
tw.compile(torch.nn.Tanh(), split={"width": 3})(masks)
print("same")
"""
    assert output_of(python(START + script, 3)).count("same") == 3


def test_ranks_that_differ_get_an_error_and_go_on():
    script = """
module, rank = tw.compile(unet().eval(), split={"depth": 2}), tw.rank()
with pytest.raises(tw.InputError, match="ranks 0 and 1 pass different inputs.*DistributedSampler"):
    module(x + rank)
with pytest.raises(tw.InputError, match="ranks 0 and 1 pass different gradients"):
    (module(x).sum() * rank).backward()
with pytest.raises(tw.InputError, match="has 3 rank.*has started 2 processes"):
    tw.compile(unet(), split={"depth": 3})(x)
close(module(x), unet().eval()(x))
module.last.bias.data += rank
with pytest.raises(tw.InputError, match="different parameters"):
    module(x)
with pytest.raises(tw.InputError, match="different inputs"):
    module(x[rank:])
print("went on")
"""
    assert output_of(python(START + script, 2)).count("went on") == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit()", "but rank 1 is ending its program"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_rank_that_dies_ends_the_job(fault, message):
    script = f"""
y = tw.compile(unet(), split={{"depth": 2}})(x)
if tw.rank() == 1:
    {fault}
y.sum().backward()
"""
    done = python(START + script, 2)
    assert done.returncode != 0
    assert done.stderr.count(message) == 1
    assert "time limit" not in done.stderr


def test_distributed_data_parallel_around_a_split_module():
    script = """
net = CUTS["channels last"]()
module = tw.compile(copy.deepcopy(net), split={"depth": 2})
torch.distributed.init_process_group("gloo")
wrapped, rank = torch.nn.parallel.DistributedDataParallel(module), torch.distributed.get_rank()
for step in range(2):
    wrapped(x[rank : rank + 1] + step).square().mean().backward()
    net(x + step).square().mean().backward()
    close(gradients(module), gradients(net))
assert len(module.forward._entries[0].program.stages[0].function.bytes()) == 2
torch.distributed.destroy_process_group()
print("same")
"""
    Path("train.py").write_text(START + script)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    done = launch([*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "train.py"])
    assert output_of(done).count("same") == 2
