"""Checks a GPU host. Each run takes under 8 minutes, and leaves RUN.log and RUN.json.

reference   the results of all kernels and of NCCL, beside the reference's
sanitizers  the same kernels under compute-sanitizer
speed       the published networks beside this Python's PyTorch, with their gradients

It carries on past failures. It exits with 1 if anything failed, or else with 3 if anything was
stopped at the time limit or if nothing could run.
"""

import argparse
import json
import os
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import Jobs, Result

HERE = Path(__file__).resolve().parent
TESTS = ["tilewise_tests", "--test-suite=device", "--no-intro"]
# Parts of the device suite, by the patterns of their names. A last job runs all other cases.
PARTS = {
    "primitives": "primitives match*",
    "primitives in fp16 and bf16": "primitives on narrow*",
    "attention": "attention*",
    "U-Net convolutions": "a U-Net*",
    "NCCL on one rank": "NCCL*",
    "split windows": "split windows*",
    "random networks": "random networks match*",
    "random networks with a yield": "random networks keep*",
    "random networks in bf16": "random networks in narrow*",
}
SANITIZED = ["primitives", "primitives in fp16 and bf16", "attention", "split windows"]


def reference_commands(options: argparse.Namespace) -> dict[str, list[str]]:
    launcher = ["mpirun", "-n", "2", "--bind-to", "none"]
    commands = {"doctor": ["tilewise", "doctor", "--device=gpu"]}
    commands |= {name: [*TESTS, f"-tc={cases}"] for name, cases in PARTS.items()}
    commands["other cases"] = [*TESTS, f"-tce={','.join(PARTS.values())}"]
    commands["split networks on 2 ranks"] = [*launcher, *TESTS, "--no-skip", "-tc=split networks*"]
    if options.conformance:
        script = [sys.executable, str(options.conformance.resolve() / "run")]
        commands["conformance"] = [*script, "--device=gpu", "--ranks=1,2"]
    return commands


def sanitizer_commands() -> dict[str, list[str]]:
    """Races can only be in the generated kernels' shared memory."""
    tools = {"memcheck": [], "racecheck": ["--kernel-name=regex=^kernel[0-9]+$"]}
    return {
        f"{tool}: {name}": [
            *["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *flags],
            *[*TESTS, f"-tc={PARTS[name]}"],
        ]
        for tool, flags in tools.items()
        for name in SANITIZED
    }


def run_checks(
    jobs: Jobs, commands: dict[str, list[str]], options: argparse.Namespace
) -> list[Result]:
    variables = {"TILEWISE_TEST_DEVICE": "gpu", "TILEWISE_TEST_SCALE": str(options.scale)}

    def run(name: str) -> Result:
        result = jobs.run(name, commands[name], variables)
        counts = re.findall(
            r"assertions: *(\d+)|conformance: (\d+) passed|all (\d+) checks", result.output
        )
        if result.status == "ok":
            checks = int("".join(counts[0])) if counts else 0
            result.status, result.detail = "ok" if checks else "FAILED", f"{checks} checks"
        return result

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(run, [name for name in commands if re.search(options.match, name)]))


def time_steps(jobs: Jobs, options: argparse.Namespace) -> list[Result]:
    permute = jobs.run("permute", ["tilewise_bench", "gpu-permute"])
    if permute.status == "ok":
        permute.detail = permute.output.splitlines()[-1].removeprefix("permutes: ")
    command = [sys.executable, "-B", str(HERE / "gpu_speed.py"), f"--match={options.match}"]
    race = jobs.run("speed", [*command, f"--seconds={jobs.seconds_left() - 20:.0f}"])
    # A later line about the same race replaces an earlier one.
    lines = map(json.loads, re.findall(r"^result: (.*)$", race.output, re.MULTILINE))
    found = {line["name"]: Result(**line) for line in lines}
    return [permute, *found.values(), *[race] * (race.status != "ok")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", choices=["reference", "sanitizers", "speed"])
    parser.add_argument("--match", default="", help="only the parts whose names match")
    parser.add_argument("--minutes", type=float, default=7.5, help="default: %(default)s")
    parser.add_argument(
        "--scale", type=int, default=4, help="of the U-Net's volumes; 1 is for an emulator"
    )
    parser.add_argument("--conformance", type=Path, help="a folder of cases, with its `run`")
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="default: %(default)s")
    return parser.parse_args()


def main() -> None:
    options, start = parse_options(), time.monotonic()
    options.logs.mkdir(parents=True, exist_ok=True)
    jobs = Jobs(options.logs / f"{options.run}.log", start + 60 * options.minutes)
    jobs.log.write_text("")
    if options.run == "speed":
        results = time_steps(jobs, options)
    elif options.run == "reference":
        results = run_checks(jobs, reference_commands(options), options)
    elif shutil.which("compute-sanitizer"):
        results = run_checks(jobs, sanitizer_commands(), options)
    else:
        results = [Result("compute-sanitizer", "skipped", "it is not on PATH")]
    for result in results:
        print(f"{result.name:40} {result.status:10} {result.detail[:200]}")
    statuses = {result.status for result in results}
    is_whole = "ok" in statuses and "unfinished" not in statuses
    verdict = "failed" if "FAILED" in statuses else "passed" if is_whole else "unfinished"
    rows = [{"name": x.name, "status": x.status, "detail": x.detail} for x in results]
    summary = {"verdict": verdict, "seconds": round(time.monotonic() - start), "results": rows}
    jobs.log.with_suffix(".json").write_text(json.dumps(summary, indent=1) + "\n")
    print(f"{options.run}: {verdict} after {summary['seconds']} s; see {jobs.log}")
    sys.exit({"passed": 0, "failed": 1, "unfinished": 3}[verdict])


if __name__ == "__main__":
    main()
