"""The order of layers that LBANN's scripts rely on."""

from collections.abc import Iterator

from tilewise.graph import Layer, Parents
from tilewise.settings import listed


def _connected(layers: Parents) -> list[Layer]:
    found: dict[Layer, None] = {}
    waiting = listed(layers)
    while waiting:
        layer = waiting.pop()
        if not isinstance(layer, Layer):
            raise TypeError(f"a graph consists of Layer objects, but one is {layer!r:.60}.")
        if layer not in found:
            found[layer] = None
            waiting += [*listed(layer.hint_layer), *layer.parents, *layer.children]
    return list(found)


def traverse_layer_graph(layers: Parents) -> Iterator[Layer]:
    """All layers that are connected to these, each after its parents.

    The order is depth first, from a layer's last child. Scripts use it to pair the layers of two
    copies of a network, and to cut a network into stages.
    """
    unseen_parents = {layer: len(layer.parents) for layer in _connected(layers)}
    ready = [layer for layer, count in unseen_parents.items() if not count]
    while ready:
        layer = ready.pop()
        del unseen_parents[layer]
        yield layer
        for child in list(layer.children):
            # The caller may add layers while it iterates.
            if child in unseen_parents:
                unseen_parents[child] -= 1
                if not unseen_parents[child]:
                    ready.append(child)
    # These are in a cycle or follow one, which the engine reports.
    yield from unseen_parents
