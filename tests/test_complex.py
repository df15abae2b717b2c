"""Complex layers and operators against NumPy, and values that change type between layers."""

import numpy as np
import pytest
from driver import (
    data_layer,
    error_of,
    experiment,
    layer,
    objective,
    objectives,
    operator,
    run_files,
    stored_weights,
    tilewise,
    train,
    written_values,
)
from formulas import COMPLEX, DOUBLE, check, dump, dumped, fed, output_of

RANDOM = np.random.default_rng(8)


def numbers(*shape):
    return RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape)


A, B = numbers(2, 2, 3, 6, 5)
EDGES = np.array([[0, 1, -1, 1j, -1j, 1e200 + 1e200j, 3e-200 - 4e-200j]])
M, V = numbers(4, 90), numbers(4)
UNARY = {"Abs": abs, "Angle": np.angle, "Real": np.real, "Imag": np.imag}
UNARY |= {
    name: getattr(np, name.lower())
    for name in [
        "Conj",
        "Negative",
        "Square",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Sin",
        "Cos",
        "Tan",
        "Sinh",
        "Cosh",
        "Tanh",
    ]
}
BINARY = {
    "Add": A + B,
    "Subtract": A - B,
    "Multiply": A * B,
    "Divide": A / B,
    "Pow": A**B,
    "SquaredDifference": (A - B) ** 2,
    "Complex": A + 1j * B,
}
CONSTANT = {
    "AddConstant": A + 2,
    "SubtractConstant": A - 2,
    "ConstantSubtract": 2 - A,
    "Scale": 2 * A,
}


def lowest(count, length):
    return np.fft.fftfreq(count, 1 / count).round().astype(int) % length


def filled(spectrum, *lengths):
    whole = np.zeros((*spectrum.shape[:2], *lengths), complex)
    whole[:, :, *np.ix_(*map(lowest, spectrum.shape[2:], lengths))] = spectrum
    return whole


def total(x):
    return x.reshape(2, -1).sum(1, keepdims=True)


LAYERS = [
    *[(operator(name), [A], function(A)) for name, function in UNARY.items()],
    *[(operator(name), [A, B], expected) for name, expected in BINARY.items()],
    *[(operator(name, "constant: 2"), [A], expected) for name, expected in CONSTANT.items()],
    (operator("Angle"), [EDGES], np.angle(EDGES + 0)),
    (operator("Equal"), [A, np.where(B.real > 0, A, A.real)], B.real > 0),
    (operator("NotEqual"), [A, np.where(B.real > 0, A, A.real)], B.real <= 0),
    ("identity {}", [A.real], A.real + 0j),
    ("permute { axes: [2, 0, 1] }", [A], A.transpose(0, 3, 1, 2)),
    ("concatenation { axis: 1 }", [A, B.real], np.concatenate([A, B.real], 2)),
    ("weighted_sum { scaling_factors: [2, -3] }", [A, B], 2 * A - 3 * B),
    ("hadamard {}", [A, B, A], A * B * A),
    ("reduction {}", [A], total(A)),
    ("gather { axis {} }", [A, np.array([[2.0, 0]] * 2)], A[:, [2, 0]]),
    ("mean_squared_error {}", [A, B], total(abs(A - B) ** 2) / 90),
    ("mean_absolute_error {}", [A, B], total(abs(A - B)) / 90),
    ("l2_norm2 {}", [A], total(abs(A) ** 2)),
    ("l1_norm {}", [A], total(abs(A))),
    ("dft_abs {}", [A], abs(np.fft.fft2(A))),
    ("fully_connected { num_neurons: 4 has_bias: true }", [A], A.reshape(2, -1) @ M.T + V, [M, V]),
    ("fully_connected { num_neurons: 4 }", [A], A.reshape(2, -1) @ M.real.T, [M.real]),
    (
        "convolution { out_channels: 4 kernel_size: [6, 5] }",
        [A],
        (A.reshape(2, -1) @ M.T + V)[..., None, None],
        [M, V],
    ),
    (
        "embedding { num_embeddings: 90 embedding_dim: 4 }",
        [np.array([[7.0, 0]])],
        [M.T[[7, 0]]],
        [M],
    ),
    ("matmul { transpose_b: true }", [A, B], A @ B.mT),
    ("complex_matmul { transpose_a: true conjugate_a: true }", [A, B], A.mT.conj() @ B),
    ("complex_matmul { transpose_b: true conjugate_b: true }", [A.real, B], A.real @ B.mT.conj()),
    ("fft {}", [A], np.fft.fft2(A)),
    (
        "fft { num_dims: 3 norm: 'ortho' }",
        [A.real],
        np.fft.fftn(A.real, axes=(1, 2, 3), norm="ortho"),
    ),
    (
        "fft { modes: [3, 4] norm: 'forward' }",
        [A],
        np.fft.fft2(A, norm="forward")[:, :, *np.ix_(lowest(3, 6), lowest(4, 5))],
    ),
    ("ifft { num_dims: 1 }", [A], np.fft.ifft(A)),
    ("ifft { dims: [9, 8] }", [A], np.fft.ifft2(filled(A, 9, 8))),
]


@pytest.mark.parametrize(
    "row", LAYERS, ids=[row[0].split("lbann_data.")[-1][:30] for row in LAYERS]
)
def test_layer(row):
    check(f"{COMPLEX} {row[0]}", *row[1:])


def test_a_magnitude_stays_within_range():
    np.testing.assert_allclose(output_of(operator("Abs"), [EDGES]), abs(EDGES), rtol=1e-15)


@pytest.mark.parametrize("length", [1, 128, 129, 131, 262, 1024, 30030])
def test_transforms_of_any_length(length):
    signal = numbers(2, 2, length)
    check("fft {}", [signal], np.fft.fft(signal))
    bins = length - length // 9
    spectrum = numbers(1, 1, bins)
    check(f"ifft {{ dims: {length} }}", [spectrum], np.fft.ifft(filled(spectrum, length)))
    check(f"fft {{ modes: {bins} }}", [signal], np.fft.fft(signal)[..., lowest(bins, length)])


def test_a_split_transform_moves_lines_and_gathers_no_volume():
    volume = numbers(1, 1, 16, 16, 16)
    check(
        "fft {}", [volume], np.fft.fftn(volume, axes=(2, 3, 4)), (), ["--split=depth=2,width=2"], 4
    )
    np.save("x.npy", np.zeros((1, 1, 64, 64, 64), np.float32))
    model = data_layer() + layer("y", "x", "dft_abs {}") + layer("z", "y", "reduction {}")
    whole, shared = (
        train(experiment(model + objective("z"), batch=1), f"--split=depth={n}", ranks=n)[
            "planned_bytes"
        ]
        for n in (1, 4)
    )
    assert shared < 0.45 * whole


def test_gradients_follow_pytorchs_convention():
    """For the loss |x w|, that is the direction of w in which it grows: w |x| / |w|."""
    x = A[:1, 0, 0, :4]
    model = fed([x]) + stored_weights("w", V).replace(DOUBLE, COMPLEX)
    model += layer("w", "", f"{COMPLEX} weights: 'w' weights_layer {{ dims: 4 }}")
    model += layer("product", "t0 w", f"{COMPLEX} {operator('Multiply')}")
    size = operator("Abs").replace(
        "ops {", "ops { input_datatype: COMPLEX_DOUBLE output_datatype: DOUBLE"
    )
    model += layer("size", "product", f"{DOUBLE} {size}")
    model += layer("loss", "size", f"{DOUBLE} reduction {{}}") + objective("loss")
    text = experiment(model, optimizer="sgd { learn_rate: 0.1 }")
    train(text, "--write-experiment=out.prototext", "--checkpoint_dir=saved")
    expected = V - 0.1 * V * abs(x[0]) / abs(V)
    np.testing.assert_allclose(written_values("out.prototext", "w").view(complex), expected)
    # It starts again from what it wrote.
    assert objectives(run_files("--prototext=out.prototext")) == pytest.approx(
        [abs(x * expected).sum()]
    )
    later = train(text, "--num_epochs=2", "--checkpoint_dir=saved")["steps"][0]["objective"]
    assert later == pytest.approx(abs(x * expected).sum())


def test_a_real_layer_says_that_it_drops_an_imaginary_part():
    check("identity {}", [A], A.real)
    said = tilewise("describe", "--prototext=net.prototext")
    assert "layer 'y' is real, so it drops the imaginary part" in said.stderr
    assert "-> complex double 3x6x5\n" in said.stdout


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (layer("y", "t0", f"{COMPLEX} {operator('Floor')}"), "Floor has no meaning for complex"),
        (layer("y", "t0", f"{COMPLEX} reduction {{}}") + objective("y"), "must be real"),
        (layer("y", "t0", f"{COMPLEX} pooling {{ pool_mode: 'max' }}"), "have no maximum"),
    ],
)
def test_what_complex_numbers_lack_is_refused(model, expected, tmp_path):
    (tmp_path / "net.prototext").write_text(experiment(fed([A]) + model))
    assert expected in error_of(tilewise("--prototext=net.prototext"))


def to_bf16(x):
    bits = x.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize(
    ("name", "rounded"),
    [
        ("FP16", lambda x: x.astype(np.float32).astype(np.float16)),
        ("BF16", to_bf16),
        ("FLOAT", np.float32),
    ],
)
def test_values_take_the_type_of_each_layer_operator_and_weights(name, rounded):
    x = A.real
    model = fed([x]) + stored_weights("w", x[0]).replace("DOUBLE", name)
    model += layer("narrow", "t0", f"datatype: {name} identity {{}}")
    model += layer("triple", "narrow", f"datatype: {name} {operator('Scale', 'constant: 3')}")
    model += layer("y", "triple", f"{DOUBLE} identity {{}}")
    model += layer("w", "", f"{DOUBLE} weights: 'w' weights_layer {{ dims: [3, 6, 5] }}")
    model += layer(
        "op",
        "t0",
        f"{DOUBLE} {operator('Negative')}".replace("ops {", f"ops {{ output_datatype: {name}"),
    )
    train(experiment(model + dump("narrow y w op")), "--split=height=2", ranks=2)
    np.testing.assert_array_equal(dumped("narrow"), rounded(x))
    np.testing.assert_array_equal(dumped("y"), rounded(3 * rounded(x).astype(np.float32)))
    np.testing.assert_array_equal(dumped("w")[1], rounded(x[0]))
    np.testing.assert_array_equal(dumped("op"), rounded(-x))


def test_indices_stay_exact_beside_narrow_products():
    indices = np.array([[301.0, 999]])
    table = np.arange(1000.0)[None] % 7
    before = layer("shifted", "t0", operator("AddConstant", "constant: -2"))
    before += stored_weights("table", table) + stored_weights("eye", np.eye(2))
    before += layer(
        "picked", "shifted", "weights: 'table' embedding { num_embeddings: 1000 embedding_dim: 1 }"
    )
    body = "datatype: FLOAT parents: 'picked' weights: 'eye' fully_connected { num_neurons: 2 }"
    check(body, [indices], (indices - 2) % 7, flags=["--precision=bf16"], before=before)
