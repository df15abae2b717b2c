"""A model's calls share one engine: its compiled functions, and its weights."""

import numpy as np
import pytest
from driver import output_of, python

import tilewise as tw

X = np.random.default_rng(0).normal(size=(5, 1, 8, 8, 8)).astype(np.float32)


@pytest.fixture
def costs(monkeypatch):
    """For each fit or evaluate: the graphs that it compiled, and the bytes that it copied."""
    found, run = [], tw.Model._run

    def recording(*arguments):
        report = run(*arguments)
        found.append((report["compiled_graphs"], report["copied_bytes"]))
        return report

    monkeypatch.setattr(tw.Model, "_run", recording)
    return found


def unet():
    model = tw.models.unet3d(X.shape[1:], 2, (4, 8))
    model.batch_size = 2
    return model


def fit(model, x=X, **settings):
    return model.fit(x, x > 0, loss="dice", progress=False, shuffle=False, **settings).losses


@pytest.mark.parametrize("optimizer", [tw.Adam(0.01), tw.SGD(0.1, momentum=0.9), tw.SGD(0.1)])
def test_a_second_call_compiles_nothing_and_copies_no_weights(costs, optimizer):
    model = unet()
    first = fit(model, optimizer=optimizer)
    model.evaluate(X, X > 0)
    model.predict(X)
    assert all(compiled > 0 for compiled, _ in costs)
    second = fit(model, epochs=2)
    model.evaluate(-X, X < 0)
    assert costs[2:] == [(0, 0), (0, 0)]
    assert first + second == fit(unet(), optimizer=optimizer, epochs=3)


def test_what_changes_a_graph_or_the_weights_is_noticed(costs):
    model, other = unet(), unet()
    fit(model)
    fit(model, batch_size=3)
    assert costs[-1][0] > 0
    model.load_state_dict(other.state_dict())
    assert model.evaluate(X, X > 0) == other.evaluate(X, X > 0, loss="dice")
    assert costs[-2][1] > 0
    assert model.evaluate(X, X > 0, loss="cross_entropy") == other.evaluate(
        X, X > 0, loss="cross_entropy"
    )


def test_the_same_on_ranks_with_sharded_weights():
    script = """
        import numpy as np, tilewise as tw
        run = tw.Model._run
        def printing(*arguments):
            report = run(*arguments)
            if tw.rank() == 0:
                print(report["compiled_graphs"] > 0, report["copied_bytes"])
            return report
        tw.Model._run = printing
        x = np.random.default_rng(0).normal(size=(4, 1, 8, 8, 8))
        def losses(*epochs):
            model = tw.models.unet3d(x.shape[1:], 2, (4, 8), split={"depth": 2}, shard_weights=True)
            calls = [model.fit(x, x > 0, loss="dice", epochs=n, progress=False) for n in epochs]
            return [loss for call in calls for loss in call.losses]
        assert losses(1, 2) == losses(3)
    """
    assert output_of(python(script, 2)).splitlines() == ["True 0", "False 0", "True 0"]
