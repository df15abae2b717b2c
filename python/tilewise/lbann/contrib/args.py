"""Command-line arguments that many of LBANN's scripts share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from tilewise.callbacks import CallbackProfiler
from tilewise.lbann import optimizers
from tilewise.settings import Optimizer

SCHEDULER_ARGUMENTS: dict[str, tuple[type, str]] = {
    "nodes": (int, "how many hosts"),
    "procs_per_node": (int, "ranks on each host"),
    "partition": (str, "Slurm's partition"),
    "account": (str, "Slurm's account"),
    "reservation": (str, "Slurm's reservation"),
    "time_limit": (int, "in minutes"),
}
OPTIMIZERS: dict[str, Callable[[float], Optimizer]] = {
    "momentum": lambda rate: optimizers.SGD(learn_rate=rate, momentum=0.9),
    "sgd": lambda rate: optimizers.SGD(learn_rate=rate),
    "adam": lambda rate: optimizers.Adam(learn_rate=rate, beta1=0.9, beta2=0.99, eps=1e-8),
    "adagrad": lambda rate: optimizers.AdaGrad(learn_rate=rate, eps=1e-8),
    "rmsprop": lambda rate: optimizers.RMSprop(learn_rate=rate, decay_rate=0.99, eps=1e-8),
}


def add_scheduler_arguments(parser: ArgumentParser, default_job_name: str | None = None) -> None:
    """Adds the scheduler's flags, and --job-name if `default_job_name` is given."""
    for name, (kind, meaning) in SCHEDULER_ARGUMENTS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=meaning)
    parser.add_argument("--setup-only", action="store_true", help="write the job's files, and stop")
    if default_job_name is not None:
        parser.add_argument(
            "--job-name", default=default_job_name, help="for the scheduler and the folder"
        )


def get_scheduler_kwargs(args: Namespace) -> dict[str, Any]:
    return {
        name: value
        for name in (*SCHEDULER_ARGUMENTS, "setup_only")
        if (value := getattr(args, name))
    }


def add_optimizer_arguments(
    parser: ArgumentParser, default_optimizer: str = "momentum", default_learning_rate: float = 0.01
) -> None:
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default=default_optimizer)
    parser.add_argument("--optimizer-learning-rate", type=float, default=default_learning_rate)


def create_optimizer(args: Namespace) -> Optimizer:
    return OPTIMIZERS[args.optimizer](args.optimizer_learning_rate)


def add_profiling_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="print each layer's time")
    parser.add_argument("--profile-init", action="store_true")


def create_profile_callback(args: Namespace) -> CallbackProfiler | None:
    return CallbackProfiler(skip_init=not args.profile_init) if args.profile else None


def get_profile_args(args: Namespace) -> list[str]:
    return ["--profile"] if args.profile else []


def add_amp_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="use mixed precision")


def get_distconv_environment(
    parallel_io: bool = False, num_io_partitions: int = 1, init_nvshmem: bool = False
) -> dict[str, Any]:
    """Empty: splits need no environment variables, and each rank always reads only its shard."""
    return {}
