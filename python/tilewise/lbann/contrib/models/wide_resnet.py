"""Zagoruyko and Komodakis, "Wide Residual Networks" (2016)."""

from tilewise.lbann.models.resnet import ResNet50


class WideResNet50_2(ResNet50):
    """ResNet-50 with twice the channels inside each bottleneck."""

    stem = "wide_resnet50_module"

    def __init__(
        self,
        output_size: int,
        zero_init_residual: bool = True,
        bn_statistics_group_size: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(output_size, zero_init_residual, bn_statistics_group_size, name, width=2)
