"""Helpers for the tests of traced modules."""

from torch import nn


class Does(nn.Module):
    """Its `forward` is `function`, which takes the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs, **named):
        return self.function(self, *inputs, **named)
