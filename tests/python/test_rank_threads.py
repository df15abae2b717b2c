"""With no launcher, a model's split runs on threads."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from small_models import CLASSES, X, assert_same_weights, classifier, fit

import tilewise as tw

SPLITS = ["height=2", "filter=3", "sample=2,width=2", None, "channel=2", "auto"]
ADAM = tw.Adam(0.01, eps=0.01)


def test_each_call_may_have_another_split():
    alone, split = classifier(), classifier()
    for each in SPLITS:
        expected = fit(alone, optimizer=ADAM).losses
        np.testing.assert_allclose(fit(split, optimizer=ADAM, split=each).losses, expected, 1e-4)
        assert_same_weights(split, alone, 1e-4)
        for x in (X, X[:3]):
            np.testing.assert_allclose(split.predict(x, split=each), alone.predict(x), atol=1e-4)


def test_a_split_model_is_saved_and_takes_new_weights():
    model = classifier(split="filter=2", shard_weights=True)
    fit(model, optimizer=ADAM, checkpoint_dir="run")
    model.save("saved")
    for folder in ("run", "saved"):
        np.testing.assert_allclose(tw.load(folder).predict(X), model.predict(X), atol=1e-5)
    model.load_state_dict(classifier().state_dict())
    np.testing.assert_allclose(model.predict(X), classifier().predict(X), atol=1e-5)


class Failing:
    def __init__(self):
        self.reads = itertools.count()

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        if next(self.reads) > 45:
            raise KeyError("lost")
        return X[index], CLASSES[index]


def test_an_error_on_one_rank_is_one_exception_and_keeps_whole_steps():
    model = classifier(split="filter=2")
    with pytest.raises(KeyError, match="lost"):
        fit(model, Failing(), None, epochs=100)
    model.save("saved")
    (steps,) = (int(path.name[5:]) for path in Path("saved").glob("step-*"))
    assert steps > 0
    alone = classifier()
    fit(alone, steps=steps)
    assert_same_weights(model, alone, 1e-4)
    np.testing.assert_allclose(fit(model).losses, fit(alone).losses, 1e-3)
