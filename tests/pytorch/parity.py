"""Compares imported networks with PyTorch. As a script, it does so for those that it is given."""

import copy
import sys

import numpy as np
import torch
from torch.nn import functional

import tilewise as tw


def distance(found, expected):
    """The greatest difference, relative to the greatest entry."""
    expected = np.asarray(expected.detach() if torch.is_tensor(expected) else expected)
    assert np.shape(found) == expected.shape
    return float(np.abs(np.asarray(found) - expected).max() / (np.abs(expected).max() or 1))


def volume_network(name, **settings):
    import monai.networks.nets

    module = getattr(monai.networks.nets, name)(
        spatial_dims=3, in_channels=1, out_channels=3, **settings
    )
    x = torch.randn(2, 1, 32, 32, 32)
    return module, x, (x[:, 0] > 0).long() + (x[:, 0] > 1), "depth=2"


def resnet18():
    import timm

    module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return module, torch.randn(4, 3, 224, 224), torch.randint(1000, (4,)), "height=2"


def distilgpt2():
    import transformers

    off = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    module = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **off)
    return module, torch.randint(50257, (2, 16)), None, "filter=2"


# Pretrained networks are fine-tuned. A rate that learns a mini-batch by heart in five steps would
# magnify the rounding at a ReLU's kink.
RATE, FINE_RATE = 1e-2, 1e-4
NETWORKS = {
    "UNet": lambda: volume_network(
        "UNet", channels=(16, 32, 64, 128), strides=(2, 2, 2), num_res_units=2
    ),
    "BasicUNet": lambda: volume_network("BasicUNet"),
    "SegResNet": lambda: volume_network("SegResNet"),
    "DynUNet": lambda: volume_network(
        "DynUNet",
        kernel_size=[3] * 4,
        strides=[1, 2, 2, 2],
        upsample_kernel_size=[2] * 3,
        filters=[16, 32, 64, 128],
        res_block=True,
    ),
    "resnet18": resnet18,
    "distilgpt2": distilgpt2,
}


def outputs_of(module, x):
    with torch.no_grad():
        result = module.eval()(x)
    return getattr(result, "logits", result)


def train_in_pytorch(module, x, y, rate):
    optimizer = torch.optim.SGD(module.train().parameters(), lr=rate, momentum=0.9)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = module(x, labels=x).loss if y is None else functional.cross_entropy(module(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare(name):
    torch.manual_seed(1)
    module, x, y, split = NETWORKS[name]()
    model = tw.from_torch(module, x, split=split if tw.ranks() > 1 else None)
    outputs = distance(model.predict(x.numpy()), outputs_of(module, x))
    rate = RATE if x.dim() == 5 else FINE_RATE
    expected = train_in_pytorch(copy.deepcopy(module), x, y, rate)
    loss = "next_token" if y is None else "cross_entropy"
    history = model.fit(x, y, loss=loss, optimizer=tw.SGD(rate, 0.9), steps=5, progress=False)
    objective = max(abs(a / b - 1) for a, b in zip(history.losses, expected, strict=True))
    module.load_state_dict(model.state_dict())
    back = distance(model.predict(x), outputs_of(module, x))
    if tw.rank() == 0:
        print(
            f"{name} on {tw.ranks()} rank(s): outputs {outputs:.1e}, objective {objective:.1e}, "
            f"loaded back {back:.1e}"
        )
    assert expected[-1] < (1 - 5e-3) * expected[0]
    assert outputs < 1e-4
    assert objective < 1e-3
    assert back < 1e-4


if __name__ == "__main__":
    for network in sys.argv[1:]:
        compare(network)
