"""Further networks."""

from tilewise.lbann.contrib.models.wide_resnet import WideResNet50_2

__all__ = ["WideResNet50_2"]
