"""Which samples `CallbackSummarizeImages` shows."""

from dataclasses import dataclass
from typing import Any

from tilewise.settings import build

__all__ = ["CategoricalAccuracyStrategy", "TrackSampleIDsStrategy"]

_HOLDER = "Callback.CallbackSummarizeImages.SelectionStrategy"


@dataclass
class CategoricalAccuracyStrategy:
    class MatchType:
        NOMATCH = 0
        MATCH = 1
        ALL = 2

    accuracy_layer_name: str | None = None
    match_type: int | None = None
    num_images_per_epoch: int | None = None

    def export_proto(self) -> Any:
        return build(_HOLDER, categorical_accuracy=vars(self))


@dataclass
class TrackSampleIDsStrategy:
    input_layer_name: str | None = None
    num_tracked_images: int | None = None

    def export_proto(self) -> Any:
        return build(_HOLDER, track_sample_ids=vars(self))
