"""Checks a device against the reference, and times it beside this Python's PyTorch.

It carries on past failures, prints a table, and exits with 1 if anything failed.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import networks
from jobs import Jobs, Result
from runs import Outcome

CORES = len(os.sched_getaffinity(0))
HERE = Path(__file__).resolve().parent
PARTS = ["reference", "permute", "speed"]
# How far the first objectives may be from PyTorch's, beyond a share of their fall.
ROUNDING = {"fp32": 1e-4, "tf32": 5e-3, "bf16": 3e-2}


def check_results(jobs: Jobs, options: argparse.Namespace) -> list[Result]:
    """These run side by side, in at most two fifths of the time."""
    tests = ["tilewise_tests", "--test-suite=device", "--no-intro"]
    split = ["mpirun", "-n", "2", "--bind-to", "none", *tests, "--no-skip", "-tc=split networks*"]
    commands = {
        "primitives": [*tests, "-tc=primitives match*,operators*,a long sum*,the first of*"],
        "primitives in fp16 and bf16": [*tests, "-tc=*narrow types*"],
        "split windows": [*tests, "-tc=split windows*"],
        "random networks": [*tests, "-tc=random networks match*"],
        "split networks on 2 ranks": split,
    }
    results = []
    if options.device == "gpu" and shutil.which("compute-sanitizer"):
        sanitizer = ["compute-sanitizer", "--error-exitcode=1"]
        commands["memcheck"] = [*sanitizer, *tests, "-tc=primitives match*,split windows*"]
        commands["racecheck"] = [
            *sanitizer,
            "--tool=racecheck",
            *tests,
            "-tc=random networks match*",
        ]
    elif options.device == "gpu":
        results.append(Result("compute-sanitizer", "skipped", "it is not on PATH"))
    if options.conformance:
        commands["conformance"] = [
            sys.executable,
            str(options.conformance.resolve() / "run"),
            f"--device={options.device}",
            f"--match={options.match}",
            "--ranks=1,2",
        ]
    share = 1 if options.only == ["reference"] else 0.4
    early = Jobs(jobs.logs, time.monotonic() + share * jobs.seconds_left())
    variables = {"TILEWISE_TEST_DEVICE": options.device}

    def run(name: str) -> Result:
        result = early.run(name, commands[name], early.seconds_left(), variables=variables)
        counts = re.findall(r"assertions: *(\d+)|conformance: (\d+) passed", result.output)
        if result.status == "ok":
            checks = int("".join(counts[0])) if counts else 0
            result.status, result.detail = "ok" if checks else "FAILED", f"{checks} checks"
        return result

    with ThreadPoolExecutor(max(CORES // 2, 1)) as pool:
        return [*pool.map(run, commands), *results]


def time_permutes(jobs: Jobs, device: str) -> Result:
    command = ["tilewise_bench", "gpu-permute" if device == "gpu" else "permute"]
    result = jobs.run("permute", command, 0.2 * jobs.seconds_left())
    if result.status == "ok":
        result.detail = result.output.splitlines()[-1].removeprefix("permutes: ")
    return result


@dataclass
class Race:
    """One network in one precision: Tilewise, and those of PyTorch's modes that had time to run."""

    name: str
    precision: str
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    failures: list[Result] = field(default_factory=list)

    def enter(self, runner: str, jobs: Jobs, device: str, scratch: Path) -> None:
        report, folder = scratch / "report.json", scratch / self.name
        if runner == "tilewise":
            if not folder.exists() and jobs.seconds_left() > 20:
                folder.mkdir()
                networks.ALL[self.name]().write(folder)
            command = ["tilewise", "--prototext=experiment.prototext", f"--report={report}"]
            command += [f"--device={device}", f"--precision={self.precision}"]
        else:
            command = [sys.executable, "-B", str(HERE / "in_pytorch.py"), self.name, runner]
            command += [str(CORES), device, self.precision, str(report)]
        if jobs.seconds_left() < 10 or not folder.exists():
            return
        result = jobs.run(f"{self.name} {self.precision} {runner}", command, 90, folder)
        if result.status == "ok":
            self.outcomes[runner] = Outcome(json.loads(report.read_text()), 0, 0)
        elif jobs.seconds_left() > 0:
            self.failures.append(result)

    def results(self) -> Iterator[Result]:
        yield from self.failures
        name = f"{self.name} {self.precision}"
        theirs = dict(self.outcomes)
        if not (ours := theirs.pop("tilewise", None)):
            if not self.failures:
                yield Result(name, "skipped", "no time left")
            return
        times = ", ".join(f"{k} {1e3 * v.step_seconds:.1f}" for k, v in self.outcomes.items())
        if not theirs:
            yield Result(name, "skipped", f"PyTorch has not run; ms: {times}")
        elif not ours.follows(next(iter(theirs.values())), ROUNDING[self.precision]):
            first = [outcome.objectives[:4] for outcome in self.outcomes.values()]
            yield Result(name, "FAILED", f"the objectives differ: {first[0]}, {first[1]}")
        else:
            best = min(outcome.step_seconds for outcome in theirs.values())
            yield Result(name, "ok", f"{best / ours.step_seconds:.2f}x; ms: {times}")


def time_steps(jobs: Jobs, options: argparse.Namespace) -> list[Result]:
    """Every network gets PyTorch's likeliest mode before any gets a second."""
    on_gpu = options.device == "gpu"
    names = options.networks or list(networks.FOR_GPU if on_gpu else networks.SPEED)
    precisions = options.precisions or (["bf16", "tf32"] if on_gpu else ["fp32"])
    races = [Race(name, precision) for precision in precisions for name in names]
    rounds = [["tilewise", "channels_last"], ["compile"], ["eager"]]
    if importlib.util.find_spec("torch") is None:
        rounds = [["tilewise"]]
    with tempfile.TemporaryDirectory() as scratch:
        for runners in rounds:
            for race in races:
                for runner in runners:
                    race.enter(runner, jobs, options.device, Path(scratch))
    return [result for race in races for result in race.results()]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--minutes", type=float, default=7.5, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--networks", nargs="+", choices=list(networks.ALL), metavar="NAME")
    parser.add_argument("--precisions", nargs="+", choices=list(ROUNDING))
    parser.add_argument("--conformance", type=Path, help="a folder of cases, with its `run`")
    parser.add_argument("--match", default="", help="only those whose names match")
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="default: %(default)s")
    return parser.parse_args()


def show(results: list[Result]) -> list[Result]:
    for result in results:
        print(f"{result.name:34} {result.status:9} {result.detail[:200]}", flush=True)
    return results


def main() -> None:
    options = parse_options()
    options.logs.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    jobs = Jobs(options.logs.resolve(), start + 60 * options.minutes)
    results = []
    if "reference" in options.only:
        results += show(check_results(jobs, options))
    if "permute" in options.only:
        results += show([time_permutes(jobs, options.device)])
    if "speed" in options.only:
        results += show(time_steps(jobs, options))
    failures = sum(result.status not in ("ok", "skipped") for result in results)
    seconds = time.monotonic() - start
    print(f"{failures} failed on the {options.device.upper()} in {seconds:.0f} s; see {jobs.logs}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
