"""The builders in `tilewise.ops`, their stored calls, and their functions."""

import json
import operator

import numpy as np
import pytest
from driver import ROOT, output_of, python
from numpy.testing import assert_allclose, assert_array_equal

from tilewise import InputError, ops

INTEGERS = ["int64", "int32", "int16", "int8", "uint8"]


def run(build, *arrays):
    """The outputs of `build`, as a list, through a replay of its calls."""
    graph = ops.Graph()
    inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    made = build(*(ops.input(graph, name, x.shape, x.dtype) for name, x in inputs.items()))
    for value in made if isinstance(made, tuple | list) else [made]:
        ops.output(value)
    return ops.Function(graph).forward(**inputs)[0]


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_are_numpys(dtype):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(0)
    edges = np.array([limits.min, limits.max, 0, 1, 2, 7, -1, -3]).astype(dtype)
    a = np.concatenate([edges, rng.integers(limits.min, limits.max, 600, dtype)])[:, None]
    names = "add sub mul floordiv mod and_ or_ xor lshift rshift lt le eq ne gt ge"
    functions = [getattr(operator, name) for name in names.split()]
    functions += [lambda a, _: ~a, lambda a, _: -a, lambda a, _: abs(a), lambda a, b: a ** (b & 7)]
    with np.errstate(all="ignore"):
        for function, actual in zip(
            functions, run(lambda *x: [f(*x) for f in functions], a, edges), strict=True
        ):
            assert_same(actual, function(a, edges))


def test_division_is_true_division():
    x = np.arange(-500, 500)
    floats = x.astype(np.float32)
    whole, real, floored = run(lambda x, y: (x / 49, y / 49, y * 0.5 // 0.1), x, floats)
    assert_same(whole, floats / np.float32(49))
    assert_same(real, whole)
    assert_same(floored, floats * np.float32(0.5) // np.float32(0.1))


def test_every_conversion_is_numpys():
    types = [*INTEGERS, "bool", "float32", "float64"]
    for source in types:
        x = (
            (np.arange(-70, 1400).reshape(30, 49) * 0.75)
            .astype(np.int64 if "int" in source else source)
            .astype(source)
        )
        results = run(lambda x: [ops.convert(ops.transpose(x, [1, 0]), to) for to in types], x)
        for target, actual in zip(types, results, strict=True):
            assert_same(actual, (x.astype(np.int64) if "int" in target else x).T.astype(target))


def test_large_integers_stay_exact():
    x = np.array([2**62 + 1, -(2**63), 2**53 + 1, 2**62, -5, 2**62 + 1])
    shifted, order, least, total = run(
        lambda x: (x - (2**62 + 3), ops.argsort(x), ops.reduce_min(x, [0]), ops.cumsum(x, 0)), x
    )
    assert_same(shifted, x - (2**62 + 3))
    assert_same(order, np.argsort(x, kind="stable"))
    assert_same(least, x.min(keepdims=True))
    assert_same(total, x.cumsum())


def test_a_mask_counts_past_the_integers_of_a_float():
    mask = np.ones(2**24 + 3, bool)
    assert run(lambda x: ops.reduce_sum(x, [0]), mask)[0].tolist() == [2**24 + 3]


def test_masks_combine_and_choose():
    x = np.array([[-2.5, 0.5, np.nan, 3]])
    labels = np.array([[1], [0]], np.uint8)

    def build(x, labels):
        mask = (x > 0) & ~(labels == 0) | (x != x)
        return mask, ops.where(mask, x, -np.inf), ops.where(x, labels, 9)

    mask, chosen, by_floats = run(build, x, labels)
    assert_same(mask, (x > 0) & (labels != 0) | np.isnan(x))
    assert_same(chosen, np.where(mask, x, -np.inf))
    assert_same(by_floats, np.where(x, labels, 9))


def test_a_long_axis_needs_no_matrix():
    """One for an axis of this length would take 4 TiB."""
    x = np.random.default_rng(0).normal(size=2**20)
    sums, larger = run(
        lambda x: (ops.cumsum(x, 0), ops.resample(x, 0, "linear_by_corners", 2**21 + 5)), x
    )
    assert_allclose(sums, x.cumsum(), atol=1e-9)
    assert_allclose(
        larger, np.interp(np.linspace(0, 2**20 - 1, 2**21 + 5), np.arange(2**20), x), atol=1e-8
    )


def classifier():
    graph = ops.Graph()
    batch, rows = graph.size("batch", 2), graph.size("rows", 6)
    x = ops.input(graph, "x", [batch, 1, rows, 4], "float64")
    w = ops.variable(graph, "w", [3, 1, 3, 3], "float64")
    ops.layer(graph, "first")
    y = ops.max_pool(ops.tanh(ops.conv(x, w, padding=[1, 1])), [2, 2], [2, 2])
    _, channels, height, width = y.sizes
    scores = ops.reduce_sum(ops.reshape(y, [batch, channels, height * width]), [2]) / (rows // 2)
    ops.output(ops.log_softmax(scores, [1]))
    ops.output(ops.argmax(scores, [1]))
    return graph


def classify(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    y = np.tanh(np.einsum("nchwij,fcij->nfhw", windows, w))
    scores = y.reshape(len(x), 3, -1, 2, 2, 2).max((3, 5)).sum((2, 3))[..., None] / (
        x.shape[2] // 2
    )
    return scores - np.log(np.exp(scores).sum(1, keepdims=True))


@pytest.mark.parametrize("stored", [False, True])
def test_a_replay_takes_other_sizes(stored):
    text = (ROOT / "tests/stored/graph-1.json").read_text() if stored else classifier().dumps()
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(5, 1, 10, 4)), rng.normal(size=(3, 1, 3, 3))
    function = ops.Function(ops.Graph.loads(text, batch=5, rows=10), ["w"])
    function.adopt("w", w)
    (y, best), frame = function.forward(x=x)
    assert_allclose(y, classify(x, w))
    assert_same(best, y.argmax(1, keepdims=True))
    dy, direction = rng.normal(size=y.shape), rng.normal(size=w.shape) * 1e-6
    rise = ((classify(x, w + direction) - classify(x, w - direction)) * dy).sum() / 2
    assert (function.backward(frame, [dy, None])["w"] * direction).sum() == pytest.approx(
        rise, 1e-6
    )
    assert ops.Graph.loads(text).dumps() == text


def test_ranks_give_the_answer_of_one():
    with open("graph.json", "w") as file:
        file.write(classifier().dumps())
    script = """
        import numpy as np, tilewise as tw
        graph = tw.ops.Graph.loads(open("graph.json").read(), rows=14)
        function = tw.ops.Function(graph, ["x", "w"], split={"height": tw.ranks()})
        rng = np.random.default_rng(0)
        function.adopt("w", rng.normal(size=(3, 1, 3, 3)))
        passes = [function.forward(x=rng.normal(size=(2, 1, 14, 4))) for _ in range(2)]
        found = [function.backward(frame, [y, None]).values() for (y, _), frame in passes]
        entries = np.concatenate([x.ravel() for two in found for x in two])
        np.save(f"{tw.ranks()}-{tw.rank()}", entries)
    """
    for ranks in (1, 3):
        output_of(python(script, ranks))
    for rank in range(3):
        assert_allclose(np.load(f"3-{rank}.npy"), np.load("1-0.npy"), atol=1e-12)


def test_an_update_writes_the_adopted_array():
    graph = ops.Graph()
    count = ops.variable(graph, "count", [], "int64")
    ops.update(count, count + 1)
    function, steps = ops.Function(graph), np.array(2**60)
    function.adopt("count", steps)
    for _ in range(3):
        function.forward()
    assert steps == 2**60 + 3
    for unfit in (np.broadcast_to(steps, ()), np.array(1, ">i8"), np.array(1, np.int32), 5):
        with pytest.raises(InputError, match="'count'"):
            function.adopt("count", unfit)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.reduce_sum(x, [-1]), "reduce_sum: .* has no axis -1"),
        (lambda x: ops.softmax(x, [1, 1]), "listed twice"),
        (lambda x: x + ops.iota(x.graph, 4), "float and int64"),
        (lambda x: x + ops.iota(x.graph, 3, "float32"), "do not broadcast"),
        (lambda x: ops.iota(x.graph, 3) * 0.5, "int64 cannot hold the number 0.5"),
        (lambda x: x & x, "needs integers"),
        (lambda x: ops.reshape(x, [-2, -12]), "as many entries"),
        (lambda x: ops.reshape(x, [2.0, 12]), "argument 'shape': .* whole number, not 2.0"),
        (lambda x: ops.tile(x, [2, 0, 4]), "cannot be empty"),
        (lambda x: ops.broadcast(x, [2**40, 2**40, 2, 3, 4]), "limit of 2\\^48"),
        (lambda x: ops.conv(x, x, groups=0), "does not match"),
        (lambda x: ops.conv(x, x, stride=[0]), "at least 1"),
        (lambda x: ops.contract(x, [0, 1, 2], x, [0, 1, 3], [0]), "only one tensor has label 2"),
        (lambda x: ops.resample(x, 2, "bilinear", 8), "not one of repeat"),
        (lambda x: ops.resample(x, 2, "linear", 8, factor=3), "into 12, not 8"),
        (lambda x: ops.resample(x > 0, 2, "linear", 8), "needs floats"),
        (lambda x: ops.convert(x, "bfloat16"), "only stores floats"),
        (lambda x: ops.input(x.graph, "x", [1]), "already has"),
        (lambda x: ops.input(x.graph, "y", [0]), "cannot be empty"),
        (lambda x: ops.update(x, x), "only a variable"),
        (lambda x: x + ops.iota(ops.Graph(), 4), "one graph"),
    ],
)
def test_a_bad_call_names_its_cause_and_leaves_the_graph_whole(build, message):
    graph = ops.Graph()
    x = ops.input(graph, "x", [2, 3, 4])
    with pytest.raises(InputError, match=message):
        build(x)
    ops.output(x + 1)
    assert (ops.Function(graph).forward(x=np.ones((2, 3, 4), np.float32))[0][0] == 2).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2, but this release reads format 1"),
        ('"tanh"', '"tanhh"', "call 4 of the graph: tanhh: .* Did you mean 'tanh'"),
        ('"padding"', '"pad"', "conv: it has no parameter 'pad'"),
        ('{"tensor":3}', '{"tensor":30}', "no earlier call has made tensor 30"),
        ('"rows":6', '"rows":0', "cannot be empty"),
        ("]}\n", "", "not JSON"),
        ("[1,1]", "[" * 10**5, "limit of 500 levels"),
    ],
    ids=range(7),
)
def test_a_damaged_graph_is_refused(old, new, message):
    text = classifier().dumps()
    assert old in text
    with pytest.raises(InputError, match=message):
        ops.Graph.loads(text.replace(old, new))


def test_any_arguments_give_an_input_error_or_a_graph_that_runs():
    tensors = [{"tensor": i} for i in range(6)]
    lists = [
        [],
        [0],
        [1],
        [2],
        [0, 1],
        [1, 0, 2],
        [0, 1, 2],
        [2, 2, 3],
        [2, 3],
        [-1],
        [4, 2, 2, 3],
        [2, 2, 5],
        [tensors[0], tensors[5]],
    ]
    numbers = [0, 0, 1, 1, 2, 3, 5, -1, 0.5, True, None]
    words = ["int8", "bool", "float64", "bfloat16", "linear", "reflect", "area", "cubic", "y"]
    by_name = {
        "x w a b c like step real imaginary table indices condition scale bias variable value": [
            *tensors,
            *tensors,
            2,
            None,
        ],
        "source y placeholder": tensors,
        "inputs gradients": [[tensor] for tensor in tensors],
        "relation": ["<", "==", "y"],
        "axes shape size stride padding dilation parts labels a_labels b_labels": lists,
        "dtype rule name stream": words,
        "batch reverse count_padding": [True, False],
    }
    choices = {name: values for names, values in by_name.items() for name in names.split()}
    inputs = {
        "f": np.ones((2, 2, 3), "f4"),
        "g": np.ones((2, 3), "f4"),
        "s": np.ones((), "f4"),
        "i": np.ones((2, 1, 3), "i1"),
        "m": np.ones(3, "?"),
    }
    start = ops.Graph()
    for name, x in inputs.items():
        ops.input(start, name, x.shape, x.dtype)
    ops.variable(start, "v", [2, 2, 3])
    idle = []
    for name in set(dir(ops)) - {*ops.__all__, "input", "host_call"}:
        graph, parameters = (
            ops.Graph.loads(start.dumps()),
            getattr(ops, name).__signature__.parameters,
        )
        rng = np.random.default_rng(list(name.encode()))
        accepted = 0
        for _ in range(3000):
            wanted = [
                p
                for p, one in parameters.items()
                if p != "graph" and (one.default is one.empty or rng.random() < 0.3)
            ]
            arguments = {
                p: (some := choices.get(p, numbers))[rng.integers(len(some))] for p in wanted
            }
            try:
                results = graph.recorder.call(name, json.dumps(arguments))
            except InputError:
                continue
            for number in results:
                ops.output(ops.Value(graph, number))
            if (accepted := accepted + 1) == 12:
                break
        ops.output(ops.Value(graph, 0))
        function = ops.Function(graph, ["f", "g", "s", "v"], threads=1)
        outputs, frame = function.forward(**inputs)
        function.backward(frame, outputs)
        idle += [name] * (accepted == 0)
    assert idle == []
