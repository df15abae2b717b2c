"""Values and gradients of compiled operations on the samples of PyTorch's operator database.

Each operation gets a few seeded samples, or as many of each type as TILEWISE_TEST_SAMPLES says.
"""

import os
import random
import warnings
import zlib

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tilewise as tw
from compiled import Does

SAMPLES = int(os.getenv("TILEWISE_TEST_SAMPLES", "0"))
TOLERANCES = {
    torch.float64: 1e-7,
    torch.complex128: 1e-7,
    torch.float32: 1e-3,
    torch.int64: 1e-4,
    torch.uint8: 1e-4,
    torch.bool: 1e-4,
}
# Their results are random, or not initialized.
UNCOMPARABLE = """
    bernoulli cauchy empty empty_like empty_permuted empty_strided exponential geometric log_normal
    multinomial new_empty new_empty_strided normal rand_like randint randint_like randn randn_like
    uniform nn.functional.alpha_dropout nn.functional.dropout nn.functional.dropout2d
    nn.functional.dropout3d nn.functional.feature_alpha_dropout nn.functional.rrelu
    nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d pca_lowrank svd_lowrank
    resize_ resize_as_ nn.functional.multi_head_attention_forward
"""
# PyTorch runs no part of these in float64, unless a tensor is empty or a scalar.
COMPILED = """
    abs acos acosh adaptive_avg_pool3d adaptive_max_pool3d add addbmm addcdiv addcmul addmm addmv
    all amax amin any argmax argmin argsort asin asinh atan atan2 atanh avg_pool2d avg_pool3d
    baddbmm batch_norm binary_cross_entropy_with_logits bmm cat ceil chunk clamp complex conj conv1d
    conv2d conv3d conv_transpose3d cos cosh cross_entropy cumprod cumsum diag diagonal
    div.floor_rounding div.no_rounding_mode einsum elu embedding eq erf erfinv exp expand expm1
    fft.fft fft.fftn fft.ifftn fft.irfftn fft.rfftn flip floor fmod gather ge gelu glu grid_sample
    group_norm hardswish index_add index_copy index_put index_select instance_norm interpolate.area
    interpolate.bicubic interpolate.nearest interpolate.trilinear isnan layer_norm leaky_relu lerp
    linalg.cross linear log log1p log_softmax logsumexp masked_fill matmul max.reduction_with_dim
    max_pool2d max_pool3d maximum mean minimum mish mm mse_loss mul pad.circular pad.constant
    pad.reflect pad.replicate permute pixel_shuffle pow prelu prod reciprocal relu remainder repeat
    reshape rms_norm roll round rsqrt scaled_dot_product_attention scatter scatter_add sigmoid sign
    silu sin softmax softplus sort split sqrt stack std stft sub sum take_along_dim tanh tensordot
    topk tril unfold var where
"""
OPERATIONS = {
    op.full_name: op
    for op in op_db
    if op.name not in UNCOMPARABLE.split() and "jiterator" not in op.name
}


def call_of(op, sample):
    """A function of the sample's tensors, and those."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    # The database wraps some operations, to seed them.
    def function(_, *tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        return op.op(first, *args, **kwargs)

    return function, [leaf for leaf in leaves if torch.is_tensor(leaf)]


def results_of(module, tensors):
    """The outputs, the gradients, and the inputs afterwards."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    outputs = pytree.tree_leaves(module(*inputs))
    generator = torch.Generator().manual_seed(0)
    ends = [y for y in outputs if torch.is_tensor(y) and y.requires_grad]
    gradients = [torch.randn(y.shape, generator=generator, dtype=y.dtype) for y in ends]
    torch.autograd.backward(ends, gradients)
    # Where a gradient is always 0, PyTorch has None for some operations, and zeros for others.
    found = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]
    return {"outputs": outputs, "gradients": found, "inputs": inputs}


def samples_of(op, dtype):
    seed = zlib.crc32(f"{op.full_name} {dtype}".encode())
    has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(seed)
    requires_grad = has_gradients and (dtype.is_floating_point or dtype.is_complex)
    samples = [
        sample
        for sample in op.sample_inputs("cpu", dtype, requires_grad=requires_grad)
        if not sample.kwargs.get("dropout_p") and not is_special(sample)
    ]
    count = SAMPLES or (4 if dtype == torch.float64 else 1)
    return random.Random(seed).sample(samples, min(count, len(samples)))


def is_special(sample):
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    return any(torch.is_tensor(leaf) and leaf.layout != torch.strided for leaf in leaves)


def fallbacks_in_checking(op, dtype):
    """Compares each sample, and yields the notices."""
    for sample in samples_of(op, dtype):
        function, tensors = call_of(op, sample)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                expected = results_of(Does(function), tensors)
            except (RuntimeError, NotImplementedError):
                continue
            found = results_of(tw.compile(Does(function)), tensors)
        tolerance = TOLERANCES[dtype]
        if any(torch.is_tensor(y) and y.element_size() < 8 for y in expected["outputs"]):
            tolerance = max(tolerance, 1e-4)
        torch.testing.assert_close(
            found,
            expected,
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda text, sample=sample: f"{dtype} {sample.summary()}: {text}",
        )
        if all(x.numel() and x.dim() for x in tensors):
            yield from (str(one.message) for one in caught if one.category is tw.Notice)


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients(name):
    op = OPERATIONS[name]
    for dtype in TOLERANCES:
        # Which of several equal entries these pick is not specified.
        has_ties = name in ("topk", "kthvalue") and not dtype.is_floating_point
        has_ties |= name in ("sort", "argsort") and dtype.itemsize == 1
        if dtype in op.supported_dtypes("cpu") and not has_ties:
            notices = list(fallbacks_in_checking(op, dtype))
            if dtype == torch.float64 and name.removeprefix("nn.functional.") in COMPILED.split():
                assert notices == []


def test_the_database_has_the_compiled_operations():
    assert set(COMPILED.split()) <= {name.removeprefix("nn.functional.") for name in OPERATIONS}
