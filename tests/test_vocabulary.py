"""Whole tensors of the indexing, image, recurrent and random layers, against NumPy."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from driver import (
    data_layer,
    experiment,
    layer,
    objective,
    reader,
    stored_weights,
    train,
    written_values,
)
from formulas import DOUBLE, check, dump, dumped, fed, output_of

RANDOM = np.random.default_rng(7)
X, Y = RANDOM.normal(size=(2, 3, 4, 6, 5))
FLAT = X.reshape(3, -1)
TIES = RANDOM.integers(0, 5, (3, 4, 6)).astype(float)
INDICES = RANDOM.uniform(-1.5, 7.5, (3, 6))
TABLE = RANDOM.normal(size=(7, 3))
PAIRS = RANDOM.normal(size=(120, 2))
ANGLES = np.array([[0.0], [37], [-200]])
SHEARS, SHIFTS = RANDOM.uniform(-0.5, 0.5, (2, 3, 2))
PLACES = np.array([[0, 1, 0.5], [0.99, 0.3, 0.26], [0.5, 0, 1]])
GRU = [RANDOM.normal(size=s) / 2 for i in (5, 3) for s in [(9, i), (9, 3), 9, 9]]
STARTS = RANDOM.normal(size=(3, 2, 3))


def hot(indices, size):
    return (np.floor(indices)[..., None] == np.arange(size)).astype(float)


def ranks_of(x):
    """Each entry's place from the greatest, where ties favour the earlier."""
    return np.argsort(np.argsort(-x.reshape(len(x), -1), kind="stable")).reshape(x.shape)


def gru(x, starts):
    for level in range(2):
        from_input, from_state, input_bias, state_bias = GRU[4 * level : 4 * level + 4]
        h, states = starts[:, level], []
        for now in x.transpose(1, 0, 2):
            u = np.split(now @ from_input.T + input_bias, 3, 1)
            v = np.split(h @ from_state.T + state_bias, 3, 1)
            r, z = 1 / (1 + np.exp(-np.add(u[:2], v[:2])))
            states.append(h := (1 - z) * np.tanh(u[2] + r * v[2]) + z * h)
        x = np.stack(states, 1)
    return x


def warped(shears, shifts):
    y = np.zeros_like(X)
    for n, r, c in np.ndindex(3, 6, 5):
        t = np.radians(ANGLES[n, 0])
        u = (r - 3) * np.sin(t) + (c - 2) * np.cos(t) + 2
        v = (r - 3) * np.cos(t) - (c - 2) * np.sin(t) + 3
        u, v = u + shears[n, 0] * v + shifts[n, 0], v + shears[n, 1] * u + shifts[n, 1]
        if 0 <= u < 4 and 0 <= v < 5:
            block = X[n, :, int(v) : int(v) + 2, int(u) : int(u) + 2]
            y[n, :, r, c] = block @ [1 - u % 1, u % 1] @ [1 - v % 1, v % 1]
    return y


def resized(x, axis, size):
    places = (np.arange(size) + 0.5) * x.shape[axis] / size - 0.5
    return np.apply_along_axis(lambda line: np.interp(places, range(len(line)), line), axis, x)


def cropped(size):
    slack = np.subtract(X.shape[1:], size)
    starts = np.minimum(PLACES * (slack + 1), slack).astype(int)
    return [x[tuple(map(slice, start, start + size))] for x, start in zip(X, starts, strict=True)]


def response(width):
    near = [X[:, max(c - (width - 1) // 2, 0) : c + width // 2 + 1] ** 2 for c in range(4)]
    return X / (1.5 + 2 / width * np.stack([n.sum(1) for n in near], 1)) ** 0.75


def hashed(x):
    digests = [hashlib.md5(entry.tobytes()).digest() for entry in x.ravel()]
    return np.reshape([int.from_bytes(d[8:], "little") / 2**64 for d in digests], x.shape)


LRN = "local_response_normalization {{ window_width: {} lrn_alpha: 2 lrn_beta: 0.75 lrn_k: 1.5 }}"
LOOKUP = "num_embeddings: 7 embedding_dim: 3"
LAYERS = [
    ("gather {}", [FLAT[:, :7], INDICES], np.einsum("nij,nj->ni", hot(INDICES, 7), FLAT[:, :7])),
    ("gather { axis {} }", [TIES, INDICES], hot(INDICES, 4) @ TIES),
    ("gather { axis { value: 1 } }", [TIES, INDICES], TIES @ hot(INDICES, 6).mT),
    ("scatter { dims: 5 }", [TIES[:, 0], INDICES], (TIES[:, :1] @ hot(INDICES, 5))[:, 0]),
    ("scatter { dims: [5, 4] axis {} }", [TIES.mT, INDICES], hot(INDICES, 5).mT @ TIES.mT),
    ("scatter { dims: [4, 7] axis { value: 1 } }", [TIES, INDICES], TIES @ hot(INDICES, 7)),
    ("crop { dims: [2, 3, 2] }", [X, PLACES], cropped([2, 3, 2])),
    ("crop { dims: 2 }", [FLAT[:1], np.array([[1.01]])], [[np.nan, np.nan]]),
    (f"embedding {{ {LOOKUP} }}", [INDICES], hot(INDICES, 7) @ TABLE, [TABLE.T]),
    (f"dist_embedding {{ {LOOKUP} }}", [TIES], hot(TIES, 7) @ TABLE, [TABLE.T]),
    (
        f"embedding {{ {LOOKUP} padding_idx {{ value: 4 }} }}",
        [TIES],
        hot(TIES, 4) @ TABLE[:4],
        [TABLE.T],
    ),
    ("sort {}", [X], np.sort(FLAT).reshape(X.shape)),
    ("sort { descending: true }", [TIES[:, 0]], -np.sort(-TIES[:, 0])),
    ("in_top_k { k: 9 }", [TIES], ranks_of(TIES) < 9),
    (
        "top_k_categorical_accuracy { k: 3 }",
        [TIES.reshape(12, 6), np.eye(6).repeat(2, 0)],
        (ranks_of(TIES.reshape(12, 6)) < 3)[np.eye(6).repeat(2, 0) > 0][:, None],
    ),
    ("argmax {}", [TIES[:, 0]], TIES[:, 0].argmax(1)[:, None]),
    ("argmin {}", [TIES[:, 1]], TIES[:, 1].argmin(1)[:, None]),
    ("one_hot { size: 6 }", [INDICES.reshape(-1, 1)], hot(INDICES.ravel(), 6)),
    ("variance {}", [X], FLAT.var(1, ddof=1, keepdims=True)),
    ("variance { biased: true }", [X], FLAT.var(1, keepdims=True)),
    (
        "covariance {}",
        [X, Y],
        [[np.cov(x.ravel(), y.ravel())[0, 1]] for x, y in zip(X, Y, strict=True)],
    ),
    *[
        (f"multidim_reduction {{ mode: '{mode}' axes: [2, 0] }}", [X], function(X, (1, 3)))
        for mode, function in [("sum", np.sum), ("mul", np.prod), ("max", np.max), ("min", np.min)]
    ],
    ("batchwise_reduce_sum {}", [X], [X.sum(0)] * 3),
    *[(f"{kind} {{}}", [X], X) for kind in ("identity_zero", "split", "dummy", "stop_gradient")],
    ("evaluation {}", [ANGLES], ANGLES),
    ("freeze: true identity_zero {}", [X], 0 * X),
    ("channelwise_scale_bias {}", [X], X * PAIRS[:4, :1, None] + PAIRS[:4, 1:, None], [PAIRS[:4]]),
    ("entrywise_scale_bias {}", [X], (FLAT * PAIRS[:, 0] + PAIRS[:, 1]).reshape(X.shape), [PAIRS]),
    (
        "entrywise_batch_normalization { epsilon: 0.1 decay: 0.5 }",
        [X],
        (X - X.mean(0)) / np.sqrt(X.var(0, ddof=1) + 0.1),
    ),
    *[(LRN.format(width), [X], response(width)) for width in (3, 4, 11)],
    (
        "gru { hidden_size: 3 num_layers { value: 2 } }",
        [X[:, 0], STARTS],
        gru(X[:, 0], STARTS),
        GRU,
    ),
    ("bilinear_resize { height: 4 width: 11 }", [X], resized(resized(X, 2, 4), 3, 11)),
    ("rotation {}", [X, ANGLES], warped(0 * SHEARS, 0 * SHIFTS)),
    ("composite_image_transformation {}", [X, ANGLES, SHEARS, SHIFTS], warped(SHEARS, SHIFTS)),
    ("dft_abs {}", [X], abs(np.fft.fft2(X))),
    ("uniform_hash {}", [X], hashed(X)),
]


@pytest.mark.parametrize("row", LAYERS, ids=[row[0][:40] for row in LAYERS])
def test_layer(row):
    check(*row)


@pytest.mark.parametrize("kind", ["dist_embedding", "sort", "gru", "crop", "rotation", "dft_abs"])
def test_layer_split_under_mpi(kind):
    row = next(row for row in LAYERS if row[0].startswith(kind))
    check(*row, flags=["--split=channel=2,width=2", "--poison"], ranks=4)


def test_a_sum_over_grids_is_cut_for_its_children():
    model = fed([X[..., :4], Y[..., :4]]) + layer(
        "parts_of_sum", "t0 t1", f"{DOUBLE} cross_grid_sum_slice {{}}"
    )
    model += "".join(layer(name, "parts_of_sum", f"{DOUBLE} identity {{}}") for name in "yz")
    train(experiment(model + dump("y z")))
    np.testing.assert_array_equal([dumped("y"), dumped("z")], np.split((X + Y)[..., :4], 2, -1))


def test_a_float_is_hashed_by_its_own_bytes():
    actual = output_of("datatype: FLOAT uniform_hash {}", [X])
    np.testing.assert_array_equal(actual, hashed(X.astype(np.float32)).astype(np.float32))


@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (2, 3, 0)])
def test_unpooling(size, stride, pad):
    padded = np.pad(X, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=-np.inf)
    counts = [(extent - size) // stride + 1 for extent in padded.shape[2:]]
    values = RANDOM.normal(size=(3, 4, *counts))
    best = np.full(padded.shape, -np.inf)
    for n, c, i, j in np.ndindex(values.shape):
        window = np.s_[n, c, i * stride : i * stride + size, j * stride : j * stride + size]
        offer = np.where(padded[window] == padded[window].max(), values[n, c, i, j], 0)
        best[window] = np.maximum(best[window], offer)
    settings = f"pool_dims_i: {size} pool_strides_i: {stride} pool_pads_i: {pad}"
    pooling = layer("pool", "t1", f"{DOUBLE} pooling {{ pool_mode: 'max' {settings} }}")
    expected = np.nan_to_num(best, neginf=0)[..., pad : pad + 6, pad : pad + 5]
    check("parents: 't0' hint_layer: 'pool' unpooling {}", [values, X], expected, before=pooling)


def test_rowwise_norms_and_a_table_that_a_matrix_shares():
    model = fed([TIES]) + stored_weights("w", TABLE.T)
    model += layer("vectors", "t0", f"{DOUBLE} weights: 'w' embedding {{ {LOOKUP} }}")
    model += layer("rows", "vectors", f"{DOUBLE} reshape {{ dims: [24, 3] }}")
    tied = "channelwise_fully_connected { output_channel_dims: 7 transpose { value: true } }"
    model += layer("y", "rows", f"{DOUBLE} weights: 'w' {tied}")
    model += layer("norms", "", f"{DOUBLE} weights: 'w' hint_layer: 'y' rowwise_weights_norms {{}}")
    train(experiment(model + dump("y norms") + "callback { save_model { dir: 'm' } }"))
    np.testing.assert_allclose(dumped(), TABLE[TIES.reshape(3, 24).astype(int)] @ TABLE.T)
    np.testing.assert_allclose(dumped("norms"), [np.linalg.norm(TABLE, axis=0)] * 3)
    # LBANN's file has the matrix column by column, and loads back.
    assert Path("m/trainer0/model0/model_weights_w_3x7.bin").read_bytes()[16:] == TABLE.tobytes()
    for checkpoint in Path("m/trainer0/model0").glob("step-*"):
        checkpoint.rename("aside")
    np.save("w.npy", 0 * TABLE.T)
    train(experiment(model), "--load_model_weights_dir=m", "--write-experiment=out.prototext")
    assert list(written_values("out.prototext", "w")) == list(TABLE.ravel())


@pytest.mark.parametrize(
    ("body", "rate", "ranks"),
    [
        ("embedding { padding_idx { value: 2 }", 0.1, 1),
        ("dist_embedding {", 0.1, 2),
        ("dist_embedding { sparse_sgd: true learning_rate: 0.01", 0.01, 3),
    ],
)
def test_a_table_takes_the_sum_of_each_vectors_gradients(body, rate, ranks):
    model = fed([TIES]) + stored_weights("w", TABLE.T)
    model += layer("y", "t0", f"{DOUBLE} weights: 'w' {body} {LOOKUP} }}")
    model += layer("loss", "y", f"{DOUBLE} reduction {{}}") + objective("loss")
    train(
        experiment(model, optimizer="sgd { learn_rate: 0.1 }"),
        "--write-experiment=out.prototext",
        ranks=ranks,
    )
    expected = TABLE - rate * np.bincount(TIES.astype(int).ravel(), minlength=7)[:, None] / 3
    if "padding" in body:
        expected[2] = 0
    np.testing.assert_allclose(written_values("out.prototext", "w"), expected.ravel(), atol=1e-14)


def test_entrywise_batch_normalization_evaluates_with_its_running_values():
    body = "entrywise_batch_normalization { decay: 0.25 epsilon: 0.1 }"
    model = fed([X]) + layer("y", "t0", f"{DOUBLE} {body}")
    train(experiment(model + dump(), reader() + reader(role="test")))
    expected = (X - 0.75 * X.mean(0)) / np.sqrt(0.25 + 0.75 * X.var(0, ddof=1) + 0.1)
    np.testing.assert_allclose(dumped(moment="testing.epoch.0.step.0"), expected)


def draws(body, x=None):
    """Two training mini-batches together, and the two of the test apart."""
    np.save(
        "x.npy",
        np.tile([0] if x is None else x, (200,) + (1,) * np.ndim([0] if x is None else x)).astype(
            float
        ),
    )
    model = data_layer() + layer("y", "" if x is None else "x", body) + dump()
    train(experiment(model, reader() + reader(role="test"), batch=100))
    training, test = (
        [dumped(moment=f"{mode}.epoch.0.step.{i}") for i in (0, 1)]
        for mode in ("training", "testing")
    )
    assert not np.array_equal(*training)
    return np.concatenate(training), test


@pytest.mark.parametrize(
    ("body", "mean", "deviation", "in_test"),
    [
        ("gaussian {", 0, 1, None),
        ("gaussian { mean: 2 stdev: 3 training_only: true", 2, 3, 2),
        ("uniform {", 0.5, 12**-0.5, None),
        ("uniform { min: -1 max: 5 training_only: true", 2, 3**0.5, 2),
        ("bernoulli { prob: 0.2", 0.2, 0.4, 0),
    ],
)
def test_random_sources(body, mean, deviation, in_test):
    training, test = draws(f"{body} neuron_dims: [10, 20] }}")
    assert (training.mean(), training.std()) == pytest.approx((mean, deviation), abs=deviation / 50)
    assert len({sample.tobytes() for sample in training}) == 200
    if in_test is None:
        assert not np.array_equal(*test)
    else:
        assert np.all(np.array(test) == in_test)


def test_draws_follow_their_probabilities():
    chances = [0.1, 0, 0.6, 0.3]
    training, test = draws("discrete_random { values: [5, 6, 7, 8] dims: 100 }", chances)
    assert [(training == v).mean() for v in (5, 6, 7, 8)] == pytest.approx(chances, abs=0.015)
    assert np.all(np.array(test) == 7)
    training, test = draws("categorical_random {}", chances)
    assert np.all(training.sum(1) == 1)
    assert training.mean(0) == pytest.approx(chances, abs=0.1)
    assert np.all(np.array(test) == [0, 0, 1, 0])


def test_dropout_zeroes_some_entries_and_scales_up_the_rest():
    x = RANDOM.uniform(1, 2, 300)
    training, test = draws("dropout { keep_prob: 0.25 }", x)
    np.testing.assert_allclose(training, 4 * x * (training != 0), rtol=1e-6)
    assert (training != 0).mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(test[0][0], x, rtol=1e-6)


def test_selu_dropout_keeps_mean_and_variance():
    x = RANDOM.normal(size=300)
    x = (x - x.mean()) / x.std()
    training, test = draws("selu_dropout { keep_prob: 0.7 }", x)
    assert (training.mean(), training.var()) == pytest.approx((0, 1), abs=0.02)
    values, counts = np.unique(training, return_counts=True)
    limit = -1.0507009873554805 * 1.6732632423543772
    assert values[counts.argmax()] == pytest.approx(0.7 * limit / np.sqrt(0.7 + 0.21 * limit**2))
    assert counts.max() / training.size == pytest.approx(0.3, abs=0.01)
    np.testing.assert_allclose(test[0][0], x, rtol=1e-6)


def test_cutout_zeroes_one_square_in_all_channels():
    holes = output_of("cutout {}", [np.ones((200, 2, 9, 12)), np.full((200, 1), 3.0)]) == 0
    rows, columns = holes.any((1, 3)), holes.any((1, 2))
    assert np.array_equal(holes, np.stack([rows[:, :, None] & columns[:, None]] * 2, 1))
    for line in (rows, columns):
        first = line.argmax(1)[:, None]
        places = np.arange(line.shape[1])
        assert np.array_equal(
            line, (first <= places) & (places < np.minimum(first + 3, places[-1]))
        )
        assert set(first.ravel()) == set(places[:-1])
