"""Bad input gets one message that says where and what, before training, and exit status 2."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from driver import (
    PLAIN,
    data_layer,
    error_of,
    experiment,
    launch,
    layer,
    objective,
    reader,
    tilewise,
    write_idx,
)


@pytest.fixture(autouse=True)
def samples(in_scratch_folder):
    np.save("x.npy", np.zeros((4, 2, 3, 5), np.float32))


def message(text, *flags, ranks=1):
    Path("net.prototext").write_text(text)
    done = tilewise("--prototext=net.prototext", *flags, ranks=ranks)
    assert done.stdout == ""
    return error_of(done)


def on_x(body):
    return layer("y", "x", body)


OTHER = layer("z", "", "constant { num_neurons: [3, 5, 3] }")
DENSE = "weights: 'w' fully_connected { num_neurons: %d }"
# Each fault is on line 6.
MODELS = [
    (on_x("rleu {}"), "no field named \"rleu\". Did you mean 'relu'?"),
    (on_x("reshape { dims: two }"), "Expected integer"),
    (layer("y", "xx", "relu {}"), "relu layer 'y': there is no layer 'xx'. Did you mean 'x'?"),
    (layer("y", "x z", "sum {}") + layer("z", "y", "relu {}"), "on the cycle y -> z -> y"),
    (layer("y", "y", "relu {}"), "on the cycle y -> y"),
    (layer("x", "", "relu {}"), "net.prototext:5 has the same name"),
    (on_x(""), "it has no kind"),
    (layer("y", "x z", "sum {}") + OTHER, "'x' (2x3x5) and 'z' (3x5x3) differ in shape"),
    (layer("y", "x z", "matmul {}") + OTHER, "unequal batches"),
    (layer("y", "x x", "matmul {}"), "gives 5 columns, but 'x' (2x3x5) gives 3 rows"),
    (layer("y", "x z", "concatenation {}") + OTHER, "cannot be joined along axis 0"),
    (on_x("matmul {}"), "it takes 2 parent(s), but has 1"),
    (on_x("permute { axes: [0, 1, 1] }"), "axis 1 in [0, 1, 1] is repeated"),
    (on_x("permute { axes: [0, 1, 3] }"), "axis 3 in [0, 1, 3] is out of range"),
    (on_x("tessellate { dims: [4, 4] }"), "differs in rank"),
    (on_x("tessellate { dims: [4, 0, 4] }"), "Use positive extents"),
    (on_x("tessellate { dims: [99999999, 99999999, 99999999] }"), "at most 2^48 entries"),
    (on_x("reshape { dims: [7, -1] }"), "has 30 entries"),
    (on_x("slice { slice_points: [0, 3] }"), "ascend within 0 to 2"),
    (on_x("convolution { out_channels: 2 kernel_size: 7 }"), "Use padding of at least 2"),
    (on_x("convolution { out_channels: 3 kernel_size: 1 groups { value: 2 } }"), "divides both"),
    (on_x("pooling { pool_mode: 'max' pool_dims_i: 2 }"), "'pool_strides_i' is 0"),
    (on_x("operator_layer { ops {} }"), "unknown type"),
    (on_x("device_allocation: 'tpu' relu {}"), "'tpu' is not a device_allocation"),
    (on_x("datatype: COMPLEX_FLOAT relu {}"), "it has no meaning for complex numbers"),
    (on_x("grid_tag { value: -2 } relu {}"), "grid_tag is -2"),
    (on_x("grid_tag {} parallel_strategy { grid_tag {} } relu {}"), "Keep one"),
    (on_x("parallel_strategy { contraction_groups: 2 } relu {}"), "is for matmul layers"),
    (on_x("group_norm { num_groups: 3 }"), "divides the 2 channels"),
    (on_x("padding { mode: 'mirror' }"), '"replicate" or "circular"'),
    (
        on_x("padding { mode: 'reflect' after: 3 }"),
        "too wide for axis 1 of 'x' (2x3x5). Use at most 2",
    ),
    (on_x("padding { before: -1 }"), "'before' is -1x-1"),
    (on_x("upsample { upsample_mode: 'linear' }"), "'scale_factors_i' is 0"),
    (on_x("upsample { upsample_mode: 'cubic' scale_factors_i: 2 }"), '"nearest" or "linear"'),
    (layer("y", "x z", "dice_loss { use_labels: true }") + OTHER, "Give it the shape 1x3x5"),
    (layer("y", "x x", "cross_grid_sum_slice {}"), "a child for each parent"),
    (data_layer("y", "labels"), "the data has no field 'labels'"),
    (on_x(DENSE % 2), "there are no weights 'w'"),
    (
        layer("z", "y", DENSE % 2) + on_x(DENSE % 3) + "weights { name: 'w' }",
        "layer 'y' made them 3x30",
    ),
    (
        "weights { name: 'w' initializer { value_initializer { values: 1 } } }" + on_x(DENSE % 2),
        "has 1 values, but layer 'y' needs 60",
    ),
    ("callback { clip_gradient_norm { weights: 'w' } }", "there are no weights 'w'"),
    (
        "weights { name: 'w' optimizer { rmsprop { decay_rate: 1 } } }",
        "rmsprop has a decay_rate of 1",
    ),
    (objective("x"), "needs one number per sample"),
    ("callback { check_metric { metric: 'm' } }", "there is no metric 'm'"),
    ("callback { mixup {} }", "callback 'mixup': alpha is 0"),
    (on_x("gather {}"), "it takes 2 parent(s)"),
    (on_x("embedding { num_embeddings: 4 }"), "Set num_embeddings and embedding_dim"),
    (on_x("unpooling {}"), "it needs a max pooling to undo"),
    (on_x("multidim_reduction { axes: [0, 1, 2] }"), "would remove every axis"),
    (on_x("fft { modes: 99 }"), "too few frequencies"),
    (on_x("ifft { dims: 1 }"), "do not fit the lengths"),
    (on_x("fft { norm: 'unit' }"), "'unit' is not a norm"),
    (on_x("discrete_random { values: 1 }"), "one probability for each"),
    (on_x("local_response_normalization {}"), "window_width is 0"),
    (on_x("selu_dropout {}"), "keep_prob is 0"),
    (on_x("external { filename: 'none.so' }"), "cannot load the extension 'none.so'"),
    (layer("y", "", "rowwise_weights_norms {}"), "it lists no weights"),
    ("callback { step_learning_rate { amt: 2 } }", "step is 0"),
    ("callback { poly_learning_rate {} }", "Set max_iter or num_epochs"),
    ("callback { step_minibatch { starting_mbsize: 99 step: 1 } }", "starting_mbsize is 99"),
    ("callback { alternate_updates { layers_1: 'z' iters_1: 1 } }", "there is no layer 'z'"),
    ("callback { set_weights_value { weights: 'w' } }", "there are no weights 'w'"),
    ("callback { ltfb { metric: 'm' } }", "there is no metric 'm'"),
]


@pytest.mark.parametrize(("model", "expected"), MODELS, ids=[row[1][:30] for row in MODELS])
def test_faults_in_the_model(model, expected):
    text = message(experiment(data_layer() + model))
    assert text.startswith("net.prototext:6:")
    assert expected in text


def cut(path, keep):
    Path(path).write_bytes(Path(path).read_bytes()[:keep])


def flip_a_bit(path, place):
    contents = bytearray(Path(path).read_bytes())
    contents[place] ^= 1
    Path(path).write_bytes(contents)


def claim_shape(shape):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )


NPZ = reader("x.npz", name="numpy_npz", settings="disable_responses: true")
MNIST = reader("images.gz", name="mnist", settings="label_filename: 'labels'")
HUGE_IDX = gzip.compress(bytes.fromhex("00000803 7fffffff 000000ff 000000ff"))
DATA_FAULTS = [
    (reader("gone.npy"), None, "cannot read 'gone.npy': No such file"),
    (reader("."), None, "cannot read '.'"),
    (reader(), lambda: cut("x.npy", -1), "'x.npy' is truncated"),
    (reader(), lambda: cut("x.npy", 20), "truncated in its header"),
    (reader(), lambda: cut("x.npy", 0), "'x.npy' is empty"),
    (reader(), lambda: claim_shape((1 << 40, 1 << 40)), "past the limit"),
    (reader(), lambda: np.save("x.npy", np.zeros(3, complex)), "entries of type 'c16'"),
    (reader(), lambda: np.save("x.npy", np.zeros((0, 3))), "no samples"),
    (reader("x.npz"), None, "for the numpy_npz reader"),
    (reader(settings=""), None, "both label and response"),
    (reader(settings=f"{PLAIN} validation_fraction: 0.1"), None, "takes some and leaves some"),
    (reader(settings=f"{PLAIN} absolute_sample_count: 2"), None, "exactly one of"),
    (
        reader(settings=f"{PLAIN} transforms {{ pad {{}} }}"),
        None,
        "transform 'pad': it works on the bytes",
    ),
    (reader(role="trian"), None, "'trian' is not a mode"),
    (reader(name="smiles"), None, "the reader 'smiles' is not supported yet"),
    (NPZ, lambda: cut("x.npz", 300), "'x.npz' is truncated"),
    (NPZ, lambda: flip_a_bit("x.npz", 250), "'data' in 'x.npz' is damaged"),
    (NPZ, lambda: np.savez("x.npz", data=np.zeros(4)), "or set disable_labels"),
    (NPZ, lambda: np.savez("x.npz", data=np.zeros(2), labels=[0]), "has 1 samples"),
    (NPZ, lambda: np.savez("x.npz", data=np.zeros(2), labels=[1, 2]), "has the label 0"),
    (NPZ, lambda: np.savez("x.npz", data=np.zeros(2), labels=[0, -1]), "sample 1 of 'labels'"),
    (MNIST, lambda: cut("images.gz", -6), "'images.gz' is truncated"),
    (MNIST, lambda: cut("labels", -1), "'labels' is truncated"),
    (MNIST, lambda: Path("images.gz").write_bytes(HUGE_IDX), "'images.gz' is truncated"),
    (MNIST, lambda: write_idx("labels", np.zeros((4, 2, 2))), "not an IDX file of labels"),
]


@pytest.mark.parametrize(
    ("readers", "damage", "expected"), DATA_FAULTS, ids=[row[2][:30] for row in DATA_FAULTS]
)
def test_faults_in_the_data(readers, damage, expected):
    np.savez("x.npz", data=np.zeros((4, 30)), labels=[0, 1, 0, 1])
    write_idx("images.gz", np.zeros((4, 28, 28)))
    write_idx("labels", np.zeros(4))
    if damage:
        damage()
    text = message(experiment(data_layer(), readers))
    assert text.startswith("net.prototext:3:")
    assert expected in text


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--split=depth=5000", "needs 5000 ranks, but one process runs at most 4096"),
        ("--split=dept=1", "cannot read 'dept=1'"),
        ("--split=", "--split"),
        ("--split=depth=2000,width=2000", "limit of 1048576 ranks"),
        ("--memory-limit=lots", "such as 8GiB"),
        ("--memory-limit=0", "such as 8GiB"),
        ("--memory-limit=1MiB", "more ranks would not be enough"),
        ("--num-subgrids=2", "1 rank(s) cannot form 2 equal sub-grids"),
        ("--ranks=4", "use 'mpirun -n 4 tilewise'"),
        ("--trace=no/such/folder.json", "cannot write 'no/such/folder.json'"),
        ("--num_epoch=1", "Did you mean '--num_epochs'?"),
        ("--threads=0", "--threads"),
        ("--mini_batch_size=0", "mini_batch_size is 0"),
        ("--device=tpu", "tpu not in {cpu,gpu}"),
        ("--precision=fp8", "fp8 not in {fp32,tf32,bf16,fp16}"),
        ("--compile-for=90", "such as sm_80,sm_90"),
        ("--sample_list_train=x", "--sample_list_train is not supported yet"),
        ("--report=no/such/folder.json", "cannot write 'no/such/folder.json'"),
        ("--model=x.npy", "x.npy: this is not UTF-8 text"),
    ],
)
def test_faults_in_the_flags(flag, expected):
    assert expected in message(experiment(data_layer()), flag)


def test_weights_too_large_to_write_are_refused_before_training():
    model = data_layer() + on_x("fully_connected { num_neurons: 9000000 }")
    assert "limit of 2 GiB" in message(experiment(model), "--write-experiment=out.prototext")
    assert sorted(path.name for path in Path().iterdir()) == ["net.prototext", "x.npy"]


def test_many_ranks_give_one_message():
    assert "is repeated" in message(
        experiment(data_layer() + on_x("permute { axes: [1, 1] }")), ranks=3
    )
    assert "the job has 3" in message(experiment(data_layer()), "--split=depth=2", ranks=3)
    strategy = on_x("parallel_strategy { height_groups: 2 } relu {}")
    assert "does not fit 3 ranks" in message(experiment(data_layer() + strategy), ranks=3)
    tagged = on_x("grid_tag { value: 3 } relu {}")
    assert "with 3 or more" in message(
        experiment(data_layer() + tagged), "--num-subgrids=2", ranks=2
    )


@pytest.mark.parametrize("failing", [{0}, {2}, {1, 2}])
def test_a_failure_on_some_ranks_ends_the_job(failing):
    Path("net.prototext").write_text(experiment(data_layer()))
    command = ["mpirun"]
    for rank in range(3):
        flags = ["--data_filename_train=gone.npy"] * (rank in failing)
        command += ["-n", 1, "tilewise", "--prototext=net.prototext", *flags, ":"]
    assert "gone.npy" in error_of(launch(command[:-1]))
