"""The structure of `lbann.models`, against published figures and NumPy."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from driver import output_of, tilewise
from lbann_checks import RANDOM, X, check, fix, normalized, samples

import tilewise.lbann as lbann
from tilewise.lbann.modules.transformer import encoding

ROWS = X.reshape(3, 3, 4)
IMAGENET = (3, 224, 224)
ROBERTA_BASE = {
    "vocab_size": 50265,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "max_position_embeddings": 514,
    "type_vocab_size": 1,
    "pad_token_id": 1,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-5,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
}


def described(network, dims):
    """The count of trained parameters, the output's shape, and the whole description."""
    y = network(lbann.Input(data_field="samples"))
    data = lbann.reader_pb2.DataReader()
    data.reader.add(
        name="synthetic",
        role="train",
        num_samples=2,
        synth_dimensions=lbann.util.str_list(dims),
        fraction_of_data_to_use=1,
    )
    parts = {"trainer": lbann.Trainer(2), "optimizer": lbann.SGD(learn_rate=1), "data_reader": data}
    lbann.proto.save_prototext("net.prototext", model=lbann.Model(1, y), **parts)
    text = output_of(tilewise("describe", "--prototext=net.prototext"))
    shape = re.search(rf"^  {y.name}: .* -> \w+ (.*)", text, re.MULTILINE)[1]
    count = int(re.search(r"(\d+) trained entries", text)[1])
    return count, tuple(map(int, re.findall(r"\d+", shape))), text


# The ResNets' figures are torchvision's, less the bias of the head.
@pytest.mark.parametrize(
    ("kind", "dims", "count"),
    [
        (lbann.models.LeNet, (1, 32, 32), 61_706 + 990 * 85),
        (lbann.models.AlexNet, (3, 227, 227), 62_378_344),
        (lbann.models.ResNet18, IMAGENET, 11_689_512 - 1000),
        (lbann.models.ResNet34, IMAGENET, 21_797_672 - 1000),
        (lbann.models.ResNet50, IMAGENET, 25_557_032 - 1000),
        (lbann.models.ResNet101, IMAGENET, 44_549_160 - 1000),
        (lbann.models.ResNet152, IMAGENET, 60_192_808 - 1000),
        (lbann.contrib.models.wide_resnet.WideResNet50_2, IMAGENET, 68_883_240 - 1000),
    ],
)
def test_a_classifier_has_its_published_size_and_gives_logits(kind, dims, count):
    found, shape, text = described(kind(1000), dims)
    assert (found, shape) == (count, (1000,))
    assert "softmax" not in text


def test_a_resnet_of_ones_own():
    block = lbann.models.resnet.BasicBlock
    network = lbann.models.ResNet(block, 10, [1, 1], [8, 16], True, 0, "net", width=1.5)
    count, _, text = described(network, (3, 32, 32))
    kernels = 3 * 8 * 49 + 8 * 12 * (9 + 1) + 12 * 12 * 9 + 12 * 24 * (9 + 1) + 24 * 24 * 9
    assert count == kernels + 2 * (8 + 3 * 12 + 3 * 24) + 24 * 10
    assert re.search(r"net_layer1_block0_relu_instance1: .*24\D+4\D+4\D*$", text, re.MULTILINE)
    starts = [
        part.bn_weights[0].initializer.value
        for part in (network.blocks[0].branch2a, network.blocks[0].branch2b)
    ]
    assert starts == [1, 0]


def test_the_transformer_has_the_size_of_pytorchs():
    """`torch.nn.Transformer` has two more layer norms, one after each stack."""
    found = described(lambda x: lbann.models.Transformer()(x, x, 5), (5, 512))
    assert found[:2] == (44_140_544 - 2 * 1024, (5, 512))


def test_roberta_has_its_published_size():
    config = SimpleNamespace(**ROBERTA_BASE, input_shape=(2, 8))
    found = described(lbann.models.RoBERTa(config, load_weights=False), [16])
    assert found[:2] == (124_645_632, (2, 768))


def linear(weights, x, size):
    return x @ fix(weights[0], size, x.shape[-1]).T + fix(weights[1], size)


def attention(q, k, v, mask=0):
    """Of two heads."""
    q, k, v = (x.reshape(*x.shape[:-1], 2, -1).swapaxes(-3, -2) for x in (q, k, v))
    scores = q @ k.mT / np.sqrt(q.shape[-1]) + mask
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(-3, -2)
    return mixed.reshape(*mixed.shape[:-2], -1)


def expected_block(block, x, memory=None, mask=0):
    """Gives a block known weights, and returns its output."""

    def attend_to_itself(y):
        own = getattr(block, "attention", None) or block.attention1
        mixed = attention(*np.split(linear(own.qkv_weights, y, 12), 3, -1), mask)
        return linear(own.output_weights, mixed, 4)

    def attend_to_memory(y):
        own = block.attention2
        pairs = [(own.query_weights, y), (own.key_weights, memory), (own.value_weights, memory)]
        return linear(own.output_weights, attention(*(linear(*pair, 4) for pair in pairs)), 4)

    def feed_forward(y):
        return linear(block.fc2_weights, linear(block.fc1_weights, y, 6).clip(0), 4)

    branches = [(attend_to_itself, block.norm1)]
    if memory is not None:
        branches.append((attend_to_memory, block.norm2))
    for branch, norm in [*branches, (feed_forward, getattr(block, "norm3", block.norm2))]:
        scale, bias = fix(norm.weight, 4), fix(norm.bias, 4)
        if block.pre_layernorm:
            x = x + branch(normalized(x) * scale + bias)
        else:
            x = normalized(x + branch(x)) * scale + bias
    return x


@pytest.mark.parametrize(
    ("encoders", "decoders", "pre_layernorm"), [(1, 2, False), (0, 2, True), (2, 0, True)]
)
def test_the_transformer_follows_the_paper(encoders, decoders, pre_layernorm):
    network = lbann.models.Transformer(4, 2, encoders, decoders, 6, pre_layernorm=pre_layernorm)
    source, target = ROWS[:, :2], ROWS
    for block in network.encoder:
        source = expected_block(block, source)
    for block in network.decoder:
        causal = np.triu(np.full((3, 3), -np.inf), 1)
        target = expected_block(block, target, source if encoders else None, causal)
    x = samples(3, 4)
    start = lbann.Identity(lbann.Slice(x, slice_points=[0, 2]))
    check(network(start, x, 3), target if decoders else source)


def test_a_block_passes_options_to_its_own_layers():
    network = lbann.models.Transformer(4, 2, 0, 1, name="t")
    network.decoder[0].extra_ffn_args = {"data_layout": "model_parallel"}
    network.decoder[0].extra_layer_args = {"datatype": lbann.DataType.DOUBLE}
    x, mask = samples(3, 4), lbann.Constant(num_neurons=(3, 3))
    layers = list(lbann.traverse_layer_graph(network(x, x, 3, mask)))
    assert {layer for layer in layers if not layer.datatype} == {*x.parents, x, mask}
    names = [layer.name for layer in layers if layer.data_layout and layer.weights]
    assert names == ["t_decoder0_instance1_fc1", "t_decoder0_instance1_fc2"]


def test_added_positions():
    places = np.arange(4)[:, None]
    waves = np.hstack([np.sin(places), np.cos(places), np.sin(places / 10000 ** (2 / 3))])
    check(encoding.PositionalEncoding(3)(samples(4, 3), 4), X.reshape(3, 4, 3) + waves)
    learned = encoding.LearnedInputEncoding(4, 5)
    table = fix(learned.encoding_weights, 4, 5).T
    check(learned.apply_input(samples(3, 4), 3), ROWS + table[:3])
    with pytest.raises(ValueError, match="exceeds max_sequence_length"):
        learned.apply_input(samples(6, 2), 6)


def test_rotary_positions():
    x = lbann.Tessellate(samples(3, 4), dims=(3, 8))
    q, _, v = encoding.RotaryPositionalEmbedding(4, 7, 2, theta=4).apply_layer(x, x, x, 3)
    turned = (ROWS[..., :2] + 1j * ROWS[..., 2:]) * np.exp(1j * np.outer(range(3), [1, 0.5]))
    check(q, np.concatenate([turned.real, turned.imag] * 2, -1))
    assert v is x


def test_roberta_with_weights_from_files():
    def stored(name, *shape):
        np.save(f"{name}.npy", values := RANDOM.normal(size=shape))
        return values

    def dense(x, name, size=4):
        return x @ stored(f"{name}.weight", size, x.shape[-1]).T + stored(f"{name}.bias", size)

    def norm(x, name):
        scale, bias = stored(f"{name}.layernorm.weightbias", 4, 2).T
        return normalized(x) * scale + bias

    tokens = np.array([[4, 2, 3], [3, 0, 1]])
    indices = {"word": tokens, "position": [[2, 3, 4], [2, 3, 1]], "token_type": 0}
    x = 0
    for part, index in indices.items():
        table = stored(f"embeddings.{part}_embeddings.weight", 4, 5).T
        x = x + table[index] * (np.not_equal(index, 1))[..., None]
    x, name = norm(x, "embeddings"), "encoder.layer.0"
    parts = (dense(x, f"{name}.attention.self.{part}") for part in ("query", "key", "value"))
    y = attention(*parts, np.where(tokens == 1, -np.inf, 0)[:, None, None])
    x = norm(x + dense(y, f"{name}.attention.output.dense"), f"{name}.attention.output")
    y = dense(x, f"{name}.intermediate.dense", 6).clip(0)
    x = norm(x + dense(y, f"{name}.output.dense"), f"{name}.output")
    expected = np.tanh(dense(x[:, 0], "pooler.dense"))

    sizes = dict.fromkeys(("vocab_size", "max_position_embeddings", "type_vocab_size"), 5)
    sizes |= {"hidden_size": 4, "intermediate_size": 6, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "hidden_act": "relu", "input_shape": (2, 3)}
    network = lbann.models.RoBERTa(SimpleNamespace(**ROBERTA_BASE | sizes), load_weights=".")
    ids = samples(6)
    y = network(ids, lbann.NotEqualConstant(ids, constant=1))
    np.testing.assert_allclose(lbann.evaluate(y, tokens.ravel(), y.name)[0], expected, 1e-4, 1e-5)
    Path("pooler.dense.bias.npy").unlink()
    with pytest.raises(FileNotFoundError, match="load_weights=False"):
        network(ids)
