"""Further calls of fit and save go on with what came before, and with nothing else."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import CLASSES, START, X, assert_same_weights, classifier, fit

import tilewise as tw
from tilewise import callbacks

SCHEDULES = {
    "none": [],
    "poly": [callbacks.CallbackPolyLearningRate(power=1, num_epochs=4)],
    "step": [callbacks.CallbackStepLearningRate(step=2, amt=0.5)],
    "cosine": [
        callbacks.CallbackCosineDecayLearningRate(lr_max=0.1, decay_steps=9, warmup_steps=4)
    ],
    "plateau": [callbacks.CallbackAdaptiveLearningRate(patience=0, amt=0.5)],
    "mini-batch": [callbacks.CallbackStepMinibatch(starting_mbsize=2, step=2)],
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_epochs_in_several_calls_train_as_in_one(name):
    settings = {"callbacks": SCHEDULES[name], "optimizer": tw.Adam(0.3)}
    whole, parts = classifier(), classifier()
    expected = fit(whole, epochs=4, **settings).losses
    losses = fit(parts, **settings).losses
    parts.evaluate(X, CLASSES)
    losses += fit(parts, **settings).losses
    parts.save("saved")
    parts = tw.load("saved")
    losses += fit(parts, epochs=2, **settings).losses
    assert losses == expected
    assert_same_weights(parts, whole)


@pytest.mark.parametrize("name", ["none", "poly", "step"])
def test_steps_in_several_calls_train_as_in_one(name):
    whole, parts = classifier(), classifier()
    expected = fit(whole, steps=11, callbacks=SCHEDULES[name]).losses
    losses = []
    for steps in (2, 2, 1, 4, 2):
        losses += fit(parts, steps=steps, callbacks=SCHEDULES[name]).losses
        parts.save("saved")
        parts = tw.load("saved") if steps == 1 else parts
    assert losses == expected


def test_another_optimizer_starts_its_schedule_afresh():
    first, second = classifier(), classifier()
    for model in (first, second):
        fit(model, epochs=3, optimizer=tw.SGD(0.1), callbacks=SCHEDULES["step"])
    scheduled = fit(first, epochs=2, optimizer=tw.SGD(0.2), callbacks=SCHEDULES["step"])
    assert scheduled.losses == fit(second, epochs=2, optimizer=tw.SGD(0.2)).losses


def test_the_table_of_metrics_keeps_earlier_rows():
    model = classifier()
    fit(model, epochs=2, metrics_csv="log.csv")
    fit(model, metrics=["accuracy"], metrics_csv="log.csv")
    fit(model, metrics=[], metrics_csv="log.csv", checkpoint_dir="run")
    fit(tw.load("run"), metrics_csv="log.csv")
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["0", "1", "2", "3", "4"]
    assert [bool(row["accuracy"]) for row in rows] == [False, False, True, False, False]


class Fold:
    def __init__(self, shift=0, noise=0):
        self.shift, self.noise, self.random = shift, noise, np.random.default_rng(shift)

    def __len__(self):
        return 5

    def __getitem__(self, i):
        return X[i + self.shift] + self.noise * self.random.normal(), CLASSES[i + self.shift]


class Flipping(Fold):
    """Labels too, so that no field is the same at each reading."""

    def __getitem__(self, i):
        step = self.random.choice([1, -1])
        return X[i + self.shift, :, ::step], self.random.integers(3)


class Subset:
    def __init__(self, indices):
        self.dataset, self.indices = Fold(noise=1), indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, i):
        return self.dataset[self.indices[i]][0], 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((X, CLASSES), (X, (CLASSES + (np.arange(10) == 6)) % 3)),
        ((X[:5], CLASSES[:5]), (X[5:], CLASSES[:5])),
        ((Fold(), None), (Fold(5), None)),
        ((Fold(noise=1), None), (Fold(5, noise=1), None)),
        ((Flipping(), None), (Flipping(5), None)),
        ((Subset([0, 1]), None), (Subset([0, 2]), None)),
    ],
    ids=["one label", "arrays", "a data set", "one that augments", "one that flips", "a subset"],
)
def test_another_fold_does_not_resume_the_last(first, second):
    fit(classifier(), *first, checkpoint_dir="run")
    with pytest.raises(tw.InputError, match="the data has changed"):
        fit(classifier(), *second, checkpoint_dir="run")
    assert fit(classifier(), *first, epochs=2, checkpoint_dir="run").losses


def test_a_checkpoint_folder_never_undoes_or_swallows_a_call():
    model = classifier()
    fit(model, checkpoint_dir="run")
    with pytest.raises(tw.InputError, match="would train nothing"):
        fit(model, checkpoint_dir="run")
    fit(model, epochs=2, checkpoint_dir="run")
    fit(model)
    with pytest.raises(tw.InputError, match="would go back to step 6"):
        fit(model, epochs=5, checkpoint_dir="run")
    whole = classifier()
    fit(whole, epochs=3)
    assert_same_weights(model, whole)


@pytest.mark.parametrize("epochs", [1, 3])
def test_save_keeps_copied_checkpoints(epochs):
    model = classifier()
    fit(model, epochs=epochs, checkpoint_dir="run")
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*"))
    before = sorted(os.listdir("copy"))
    with pytest.raises(tw.InputError, match="Save into another folder"):
        model.save("copy")
    assert sorted(os.listdir("copy")) == before


def test_jobs_that_save_into_one_folder_take_turns():
    script = START + "model = classifier()\nfor _ in range(30): model.save('saved')"
    jobs = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert os.listdir("saved") == ["step-00000000"]
    assert_same_weights(tw.load("saved"), classifier())
