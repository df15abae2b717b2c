"""Hyperparameter search."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tilewise import _engine, options
from tilewise.lbann.launcher.batch_script import BatchScript, lbann_exe
from tilewise.lbann.proto import save_prototext


def _launches(script: BatchScript, ranks: int) -> Iterator[tuple[int, int]]:
    """The nodes and the ranks per node of launches that have `ranks` ranks between them."""
    while ranks:
        nodes, per_node = min(script.nodes, ranks // script.procs_per_node), script.procs_per_node
        if not nodes:
            nodes, per_node = 1, ranks
        yield nodes, per_node
        ranks -= nodes * per_node


def grid_search(
    script: BatchScript,
    make_experiment: Callable[..., tuple[Any, Any, Any, Any]],
    procs_per_trainer: int = 1,
    hyperparameters_file: options.Path | None = None,
    use_data_store: bool = False,
    **grid: Iterable[Any],
) -> int:
    """Trains a model for each combination of `grid`'s values, as many at once as `script` has
    room for, and returns the exit status.

    `make_experiment` takes a combination, and returns a model, an optimizer, a data reader and a
    trainer. `hyperparameters_file` lists the combinations as CSV.
    """
    per_node = script.procs_per_node
    if script.ranks % procs_per_trainer or (
        per_node % procs_per_trainer and procs_per_trainer % per_node
    ):
        raise ValueError(
            f"trainers of {procs_per_trainer} ranks do not fill {script.nodes} nodes of "
            f"{per_node} ranks evenly."
        )
    combinations = list(itertools.product(*grid.values()))
    waiting = enumerate(combinations)
    table = io.StringIO()
    rows = csv.writer(table, lineterminator="\n")
    rows.writerow(["run_id", "trainer_id", "model_name", *grid])
    script.add_command("set -e")
    for run, (nodes, ranks) in enumerate(_launches(script, len(combinations) * procs_per_trainer)):
        stem = Path(script.work_dir, f"run{run}.trainer")
        for place in range(nodes * ranks // procs_per_trainer):
            number, values = next(waiting)
            model, optimizer, data, trainer = make_experiment(
                **dict(zip(grid, values, strict=True))
            )
            model.name = model.name or f"model{number}"
            save_prototext(
                f"{stem}{place}",
                model=model,
                optimizer=optimizer,
                data_reader=data,
                trainer=trainer,
            )
            rows.writerow([run, place, model.name, *values])
        flags = [f"--procs_per_trainer={procs_per_trainer}", "--generate_multi_proto"]
        flags += ["--use_data_store"] * use_data_store
        script.add_parallel_command(
            [lbann_exe(), *flags, f"--prototext={stem}0"], nodes=nodes, procs_per_node=ranks
        )
    file = hyperparameters_file or Path(script.work_dir, "hyperparameters.csv")
    _engine.write_output(str(file), table.getvalue().encode(), False)
    return script.run(overwrite=True)
