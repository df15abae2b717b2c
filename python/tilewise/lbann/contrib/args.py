"""Command-line arguments that many of LBANN's scripts share."""

from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilewise.callbacks import CallbackMemoryProfiler, CallbackProfiler
from tilewise.lbann import optimizers
from tilewise.lbann.launcher import overrides
from tilewise.settings import Callback, Optimizer

OPTIMIZERS: dict[str, Callable[[float], Optimizer]] = {
    "momentum": lambda rate: optimizers.SGD(learn_rate=rate, momentum=0.9),
    "sgd": lambda rate: optimizers.SGD(learn_rate=rate),
    "adam": lambda rate: optimizers.Adam(learn_rate=rate, beta1=0.9, beta2=0.99, eps=1e-8),
    "adamw": lambda rate: optimizers.Adam(
        learn_rate=rate, beta1=0.9, beta2=0.99, eps=1e-8, adamw_weight_decay=0.01
    ),
    "adagrad": lambda rate: optimizers.AdaGrad(learn_rate=rate, eps=1e-8),
    "rmsprop": lambda rate: optimizers.RMSprop(learn_rate=rate, decay_rate=0.99, eps=1e-8),
}


class _SchedulerName(str):
    """From our --scheduler. A script that defines that flag itself also passes it on itself."""


def add_scheduler_arguments(parser: ArgumentParser, default_job_name: str | None = None) -> None:
    """Adds the scheduler's flags, and --job-name if `default_job_name` is given."""
    overrides.add_resource_flags(parser)
    parser.add_argument("--setup-only", action="store_true", help="write the job's files, and stop")
    if default_job_name is not None:
        parser.add_argument(
            "--job-name", default=default_job_name, help="for the scheduler and the folder"
        )
    # Some scripts read args.scheduler, and others define that flag before or after this call.
    with suppress(ArgumentError):
        parser.add_argument("--scheduler", type=_SchedulerName, help=overrides.SCHEDULER_HELP)
    parser._optionals.conflict_handler = "resolve"


def get_scheduler_kwargs(args: Namespace) -> dict[str, Any]:
    """Arguments of `lbann.run`, for the flags that were given."""
    names = [*overrides.RESOURCE_FLAGS, "setup_only"]
    if isinstance(getattr(args, "scheduler", None), _SchedulerName):
        names.append("scheduler")
    return {name: value for name in names if (value := getattr(args, name))}


def add_training_arguments(
    parser: ArgumentParser, default_minibatch_size: int = 256, default_epochs: int = 20
) -> None:
    """The script acts on these flags itself."""
    for flag, default, meaning in (
        ("--mini-batch-size", default_minibatch_size, "samples per step"),
        ("--num-epochs", default_epochs, "passes over the training data"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} (default: {default})")
    parser.add_argument("--progress", action="store_true", help="show a progress bar")
    parser.add_argument("--checkpoint", action="store_true", help="save after each epoch")


def add_optimizer_arguments(
    parser: ArgumentParser, default_optimizer: str = "momentum", default_learning_rate: float = 0.01
) -> None:
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default=default_optimizer)
    parser.add_argument("--optimizer-learning-rate", type=float, default=default_learning_rate)


def create_optimizer(args: Namespace) -> Optimizer:
    return OPTIMIZERS[args.optimizer](args.optimizer_learning_rate)


def add_profiling_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="print each layer's time")
    for flag in ("--profile-init", "--memory-profile", "--memory-profile-verbose"):
        parser.add_argument(flag, action="store_true", help="has no effect")
    parser.add_argument("--caliper", action="store_true", help="is not supported")
    parser.add_argument("--caliper-config", help="is not supported")


def create_profile_callback(args: Namespace) -> CallbackProfiler | None:
    return CallbackProfiler(skip_init=not args.profile_init) if args.profile else None


def create_profile_callbacks(args: Namespace) -> list[Callback]:
    callbacks: list[Callback] = list(filter(None, [create_profile_callback(args)]))
    if args.memory_profile:
        callbacks.append(CallbackMemoryProfiler(detailed_first_step=args.memory_profile_verbose))
    return callbacks


def get_profile_args(args: Namespace) -> list[str]:
    """Flags for `lbann_args`."""
    if args.caliper or args.caliper_config:
        raise ValueError("Tilewise does not support Caliper. Use --profile.")
    return ["--profile"] if args.profile else []


def add_amp_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="use mixed precision")


def get_distconv_environment(
    parallel_io: bool = False, num_io_partitions: int = 1, init_nvshmem: bool = False
) -> dict[str, Any]:
    """Tilewise reads no such variables, since each rank always reads only its shard. These are
    the ones that scripts look up or remove."""
    return {
        "LBANN_DISTCONV_COSMOFLOW_PARALLEL_IO": parallel_io,
        "LBANN_DISTCONV_NUM_IO_PARTITIONS": num_io_partitions,
        "LBANN_KEEP_ERROR_SIGNALS": 1,
    }
