"""Several trainers in one job, and their tournaments."""

import json
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    callback,
    data_layer,
    error_of,
    experiment,
    layer,
    metric,
    objective,
    objectives,
    operator,
    packed,
    printed,
    reader,
    stored_state,
    stored_weights,
    tilewise,
    train,
)
from driver import with_tournaments as ltfb

EACH = "--procs_per_trainer=1"
SAVING = "--checkpoint_dir=saved"
READERS = "".join(reader(role=role) for role in ("train", "tournament", "test"))
LOW = "metric_name_strategy_map { key: 'loss' value: LOWER_IS_BETTER }"
EXAMPLE = ROOT / "examples/tournament"
needs_fashion = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="needs Debian's dataset-fashion-mnist",
)


def winners(log):
    """For each round, whose model each trainer goes on with."""
    found = re.findall(r"\(instance (\d)\) round (\d+) goes on with the model of trainer (\d)", log)
    rounds = {}
    for _, number, winner in sorted(found):
        rounds.setdefault(int(number), []).append(int(winner))
    return [rounds[number] for number in sorted(rounds)]


def falling(extra=""):
    """Both weights fall by the learning rate in each step. The loss is their sum."""
    np.save("x.npy", np.zeros((4, 1)))
    model = data_layer() + objective("loss") + metric("loss") + extra
    for name in "ab":
        model += stored_weights(name, np.zeros(1)) + layer(
            name, "", f"weights: '{name}' weights_layer {{ dims: 1 }}"
        )
    model += layer("loss", "a b", "sum {}")
    return experiment(model, READERS, "sgd { learn_rate: 0 }", batch=2, epochs=0)


def with_rates(*rates):
    for number, rate in enumerate(rates):
        Path(f"trainer{number}.txt").write_text(f"optimizer {{ sgd {{ learn_rate: {rate} }} }}")
    return [EACH, "--generate_multi_proto", "--optimizer=trainer0.txt", SAVING]


def held(name, trainers):
    return [np.ravel(stored_state(f"saved/trainer{i}")[name])[0] for i in range(trainers)]


def network(extra="", epochs=0):
    np.save("x.npy", np.random.default_rng(3).normal(size=(12, 2, 10, 10)))
    model = data_layer() + layer("conv", "x", "convolution { out_channels: 3 kernel_size: 3 }")
    model += layer("act", "conv", "relu {}") + layer(
        "y", "act", "fully_connected { num_neurons: 2 }"
    )
    model += layer("loss", "y", "l2_norm2 {}") + objective("loss") + metric("loss") + extra
    return experiment(
        model, READERS, "adam { learn_rate: 0.001 beta1: 0.9 beta2: 0.99 eps: 1e-8 }", epochs=epochs
    )


def test_trainers_run_apart_with_seeds_and_files_of_their_own():
    extra = callback("print") + callback(
        "save_topk_models", "dir: 'best' k: 1 metric: 'loss' ascending_ordering: true"
    )
    alone = train(network(extra, 2))
    shutil.rmtree("best")
    flags = [
        "--procs_per_trainer=2",
        "--report=report.json",
        "--metrics-csv=m.csv",
        "--ltfb_allow_global_statistics",
        SAVING,
    ]
    log = printed(network(extra, 2), *flags, ranks=4)
    report = json.loads(Path("report.json").read_text())
    assert report["ranks"] == 4
    assert objectives(report) == pytest.approx(objectives(alone), rel=1e-4)
    assert re.search("Trainers *: 2", log)
    losses = [float(re.search(rf"instance {i}\) test loss : (.*)", log)[1]) for i in (0, 1)]
    assert abs(losses[0] - losses[1]) > 0.01
    for what, function in [("average", np.mean), ("min", min), ("max", max)]:
        assert float(re.search(rf"\(global {what}\) test loss : (.*)", log)[1]) == pytest.approx(
            function(losses), rel=1e-4
        )
    assert {p.parts[1] for p in Path("best").rglob("*.bin")} == {f"trainer{np.argmin(losses)}"}
    assert Path("m.csv").read_text() != Path("trainer1-m.csv").read_text()
    assert "checkpoints of several trainers" in error_of(
        tilewise("--prototext=net.prototext", SAVING)
    )
    assert "one of 2 trainers" in error_of(
        tilewise("--prototext=net.prototext", SAVING, EACH, ranks=3)
    )
    assert "divides them" in error_of(
        tilewise("--prototext=net.prototext", "--procs_per_trainer=2", ranks=3)
    )


def test_the_init_callback_knows_whether_trainers_start_alike():
    text = network(callback("init"), 1)
    printed(
        text.replace("trainer {", "trainer { random_init_trainers_identically: true"), EACH, ranks=2
    )
    Path("net.prototext").write_text(text)
    assert "start from different weights" in error_of(
        tilewise("--prototext=net.prototext", EACH, ranks=2), 1
    )


@pytest.mark.parametrize(
    ("exchange", "a", "b", "rate"),
    [
        ("checkpoint_binary {}", -6, -6, 3),
        ("checkpoint_file { checkpoint_dir: 'swap' }", -6, -6, 3),
        ("sendrecv_weights {}", -4, -4, 1),
        ("sendrecv_weights { exchange_hyperparameters: true }", -6, -6, 3),
        ("weights_name: 'a' checkpoint_binary {}", -6, -2, 3),
    ],
)
def test_the_loser_takes_what_the_strategy_exchanges(exchange, a, b, rate):
    text = ltfb(falling(), "RandomPairwiseExchange", f"{LOW} exchange_strategy {{ {exchange} }}")
    assert winners(printed(text, *with_rates(1, 3), ranks=2)) == [[1, 1]]
    assert [held(name, 2) for name in ("a", "b", "a learning_rate")] == [
        [a, -6],
        [b, -6],
        [rate, 3],
    ]


def test_a_trainer_keeps_its_model_if_any_metric_is_as_good_and_an_odd_one_sits_out():
    both = f"{LOW} metric_name_strategy_map {{ key: 'a' value: HIGHER_IS_BETTER }}"
    text = ltfb(falling(metric("a")), "RandomPairwiseExchange", both, rounds=2)
    log = printed(text, *with_rates(1, 2, 3), ranks=3)
    assert winners(log) == [[0, 1, 2]] * 2
    assert log.count("it has no partner") == 2


def test_truncation_copies_the_best_over_the_rest():
    text = ltfb(falling(), "TruncationSelectionExchange", f"{LOW} truncation_k: 2")
    assert winners(printed(text, *with_rates(2, 4, 1, 3), ranks=4)) == [[1, 1, 3, 3]]
    assert held("a", 4) == [-8, -8, -6, -6]


def test_evolution_replaces_each_trainer_in_turn():
    text = ltfb(falling(), "RegularizedEvolution", "metric_name: 'loss' sample_size: 3", rounds=2)
    assert winners(printed(text, *with_rates(1, 2, 5), ranks=3))[0] == [2, 1, 2]
    assert held("a", 3) == [-15] * 3


@pytest.mark.parametrize("change", [("k: 1", "k: 2"), ("LOWER", "HIGHER"), ("'loss'", "'a'")])
def test_trainers_that_are_ranked_together_need_the_same_rules(change):
    rules = f"{LOW} truncation_k: 1"
    for number, own in enumerate([rules, rules.replace(*change)]):
        text = ltfb(falling(metric("a")), "TruncationSelectionExchange", own)
        Path(f"trainer{number}.txt").write_text(text)
    result = tilewise("--prototext=trainer0.txt", EACH, "--generate_multi_proto", ranks=2)
    assert "different rules for their tournaments" in error_of(result)


def test_the_callback_holds_tournaments_within_epochs():
    text = falling(callback("ltfb", "batch_interval: 3 metric: 'loss' low_score_wins: true"))
    assert winners(printed(text, "--num_epochs=4", *with_rates(2, 1), ranks=2)) == [[0, 0]] * 2
    assert held("a", 2) == [-16, -14]


def test_schedules_start_again_in_each_round():
    text = falling(
        callback("set_learning_rate", "step: 1 val: 10")
        + callback("drop_fixed_learning_rate", "drop_epoch: 2 amt: 0.5")
    )
    text = ltfb(text, "RandomPairwiseExchange", LOW, local="max_epochs: 2")
    printed(text, *with_rates(1, 1), ranks=2)
    assert held("a", 2) == [-2 * (1 + 10 + 5 + 10)] * 2


@pytest.mark.parametrize(
    ("mutation", "ranks"),
    [("replace_activation", 2), ("replace_convolution", 4), ("hybrid_mutation", 2)],
)
def test_mutants_train_pass_on_and_resume_together(mutation, ranks):
    text = network(callback("checkpoint", "checkpoint_dir: 'saved' checkpoint_steps: 1"))
    text = ltfb(
        text,
        "RandomPairwiseExchange",
        f"{LOW} mutation_strategy {{ {mutation} {{}} }}",
        5,
        "max_batches: 2",
    )
    flags = [f"--procs_per_trainer={ranks // 2}", "--keep-checkpoints=99", "--profile"]
    whole = printed(text, *flags, ranks=ranks)
    assert whole.count("mutation: ") >= 2
    written = [
        Path(f"saved/trainer{i}/step-00000012/experiment.prototext").read_text() for i in (0, 1)
    ]
    layer_name, change = re.findall(r"mutation: '(\w+)' (.*)", whole)[-1]
    assert (layer_name, change.split()[0]) in [("act", "becomes"), ("conv", "gets")]
    assert '"original"' in Path("saved/trainer1/step-00000012/manifest.json").read_text()
    assert ("conv_shim" in written[0] + written[1]) == ("channels" in whole)
    final = [stored_state(f"saved/trainer{i}") for i in (0, 1)]
    # One trainer has saved after the fourth tournament, and the other has not.
    for trainer, last in [(0, 8), (1, 7)]:
        for step in range(last + 1, 13):
            shutil.rmtree(f"saved/trainer{trainer}/step-{step:08}")
    assert winners(printed(text, *flags, ranks=ranks)) == winners(whole)[3:]
    np.testing.assert_equal([stored_state(f"saved/trainer{i}") for i in (0, 1)], final)
    predicted = tilewise(
        "predict", "--checkpoint=saved/trainer1", "--layer=y", "--input=x.npy", "--output=y.npy"
    )
    assert predicted.returncode == 0, predicted.stderr


def test_kfac_trains_mutants_and_passes_its_factors_on():
    rules = f"{LOW} mutation_strategy {{ replace_convolution {{}} }}"
    text = ltfb(network(), "RandomPairwiseExchange", rules, 3, "max_batches: 2")
    loop = "stopping_criteria { max_batches: 2 }"
    text = text.replace(
        packed("SGD", loop), packed("KFAC", f"sgd {{ {loop} }} disable_layers: 'y'")
    )
    assert "mutation: " in printed(text, EACH, SAVING, ranks=2)
    states = [stored_state(f"saved/trainer{i}") for i in (0, 1)]
    inverses = [s[name] for s in states for name in s if "shim" in name and "inverse" in name]
    assert inverses
    assert all(np.linalg.eigvalsh(inverse).min() > 0 for inverse in inverses)


def test_a_trainer_that_diverges_stops_a_sweep_only_at_its_end_and_recovers_in_a_tournament():
    text = falling(layer("root", "loss", operator("Exp")) + callback("print")).replace(
        'layer_term { layer: "loss"', 'layer_term { layer: "root"'
    )
    Path("net.prototext").write_text(text)
    done = tilewise("--prototext=net.prototext", "--num_epochs=9", *with_rates(0.1, -1000), ranks=2)
    assert error_of(done, 1).startswith("trainer 1: the objective is inf in step 2")
    assert "(instance 0) test objective" in done.stdout
    shutil.rmtree("saved")
    log = printed(
        ltfb(text, "RandomPairwiseExchange", LOW, local="max_batches: 3"),
        *with_rates(0.1, -1000),
        ranks=2,
    )
    assert winners(log) == [[0, 0]]
    assert held("a learning_rate", 2) == [0.1, 0.1]


def test_no_trainer_waits_for_one_that_has_ended():
    text = falling(callback("ltfb", "batch_interval: 2 metric: 'loss'"))
    flags = with_rates(1, 1)
    for number, epochs in enumerate([2, 9]):
        Path(f"trainer{number}.txt").write_text(f"model {{ num_epochs: {epochs} }}")
    log = printed(text, *flags, ranks=2)
    assert len(winners(log)) == 1
    assert "trainer 1: a trainer has ended its training" in log


def test_a_signal_saves_every_trainer():
    Path("net.prototext").write_text(
        ltfb(network(), "RandomPairwiseExchange", LOW, 10**6, "max_seconds: 0.05")
    )
    command = ["mpirun", "-n", "3", "tilewise", "--prototext=net.prototext", EACH, SAVING]
    job = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while job.poll() is None and not list(Path().glob("saved/trainer2/step-*[0-9]")):
        time.sleep(0.05)
    job.send_signal(signal.SIGUSR1)
    assert (
        len(re.findall(r"error: trainer \d: stopped by SIGUSR1", job.communicate(timeout=120)[1]))
        == 1
    )
    text = ltfb(network(), "RandomPairwiseExchange", LOW, 1, "max_seconds: 0.05")
    assert printed(text, EACH, SAVING, ranks=3).count("Resuming from") == 3


def compete(text, ranks):
    flags = [
        "--generate_multi_proto",
        f"--optimizer={EXAMPLE}/trainer0.prototext",
        "--threads=1",
        SAVING,
    ]
    shutil.rmtree("saved", ignore_errors=True)
    return printed(text, f"--procs_per_trainer={ranks // 4}", *flags, ranks=ranks)


@needs_fashion
def test_the_population_converges_on_the_good_rate():
    log = compete((EXAMPLE / "population.prototext").read_text(), 4)
    assert held("dense_linearity_weights learning_rate", 4) == [0.03] * 4
    accuracies = re.findall(r"test accuracy : ([\d.]+)%", log)
    assert len(accuracies) == 4
    assert min(map(float, accuracies)) > 75


@needs_fashion
def test_files_give_the_same_winners_as_memory():
    text = (
        (EXAMPLE / "population.prototext")
        .read_text()
        .replace("max_batches: 100", "max_batches: 10")
    )
    in_memory = winners(compete(text, 8))
    final = stored_state("saved/trainer1")
    assert len(in_memory) == 6
    assert (
        winners(compete(text.replace("checkpoint_binary {}", "checkpoint_file {}"), 8)) == in_memory
    )
    np.testing.assert_equal(stored_state("saved/trainer1"), final)
