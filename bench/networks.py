"""The networks of the benchmarks."""

from collections.abc import Callable

from network import Layer, Network, matrix


def lenet() -> Network:
    net = Network((1, 28, 28), batch=64, rate=1e-3, steps=200)
    x = net.samples
    for filters in (6, 16):
        x = net.pool(net.relu(net.convolve(x, filters, 5, bias=True)), 2, 2)
    for features in (120, 84):
        x = net.relu(net.dense(x, features))
    return net.classify(net.dense(x, 10))


def mlp() -> Network:
    net = Network((1024,), batch=256, rate=1e-3, steps=20)
    x = net.samples
    for features in (2048, 2048, 2048):
        x = net.relu(net.dense(x, features))
    return net.classify(net.dense(x, 10))


def resnet18() -> Network:
    net = Network((3, 224, 224), batch=8, rate=1e-4, steps=8)

    def normed(x: Layer, filters: int, size: int, stride: int = 1) -> Layer:
        return net.batch_norm(net.convolve(x, filters, size, stride))

    x = net.pool(net.relu(normed(net.samples, 64, 7, 2)), 3, 2, 1)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.shape[0]
        residual = normed(net.relu(normed(x, filters, 3, stride)), filters, 3)
        x = net.relu(net.add("sum", [residual, normed(x, filters, 1, 2) if stride > 1 else x]))
    return net.classify(net.dense(net.pool(x, 7, 1, mode="average"), 1000))


def cosmoflow() -> Network:
    net = Network((4, 64, 64, 64), batch=2, rate=1e-5, steps=8)
    x = net.samples
    for level in range(5):
        x = net.pool(net.leaky_relu(net.convolve(x, 32 << level, 3, bias=True)), 2, 2)
    for features in (128, 64):
        x = net.leaky_relu(net.dense(x, features))
    return net.regress(net.dense(x, 4))


def unet3d(side: int = 64, steps: int = 8, copies_input: bool = False) -> Network:
    """With `copies_input` it needs no responses."""
    net = Network((1, side, side, side), batch=1, rate=1e-3, steps=steps)

    def twice(x: Layer, filters: int) -> Layer:
        x = net.relu(net.batch_norm(net.convolve(x, filters, 3)))
        return net.relu(net.batch_norm(net.convolve(x, filters, 3)))

    def level(x: Layer, filters: int) -> Layer:
        x = twice(x, filters)
        if filters == 128:
            return x
        below = net.double_size(level(net.pool(x, 2, 2), 2 * filters), filters)
        return twice(net.add("concatenation", [x, below], (2 * filters, *x.shape[1:])), filters)

    y = net.convolve(level(net.samples, 16), 1, 1, bias=True)
    return net.regress(y, net.read("samples", y.shape) if copies_input else None)


def transformer() -> Network:
    length, width, heads = 256, 256, 4
    net = Network((length, width), batch=8, rate=1e-2, steps=8)
    places = net.add("weights_layer", [], (16, width), [matrix((16, width), 200)], dims=(16, width))
    places = net.add("tessellate", [places], (length, width), dims=(length, width))
    x = net.add("sum", [net.samples, places])
    for _ in range(4):
        normed = net.layer_norm(x)
        by_head = (length, heads, width // heads)
        q, k, v = (net.swap(net.reshape(net.project(normed, width), by_head)) for _ in "qkv")
        attended = net.reshape(net.swap(net.attend(q, k, v)), x.shape)
        x = net.add("sum", [x, net.project(attended, width)])
        hidden = net.operator(net.project(net.layer_norm(x), 4 * width), "Gelu")
        x = net.add("sum", [x, net.project(hidden, width)])
    return net.regress(x)


SPEED: dict[str, Callable[[], Network]] = {
    build.__name__: build for build in (lenet, mlp, resnet18, cosmoflow, unet3d, transformer)
}


ALL = SPEED | {"unet3d-160": lambda: unet3d(160, steps=2)}
