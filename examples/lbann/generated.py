"""Small generated data sets. The job's reader processes import this module, and so `lbann`."""

# mypy: disable-error-code="import-not-found, misc"
import numpy as np
from lbann.util.data import Dataset, DistConvDataset, Sample, SampleDims
from numpy.typing import NDArray

CLASSES = 4
# Token 0 is padding.
VOCABULARY, LENGTH = 12, 6


class Stripes(Dataset):
    """Noisy images whose class is the direction of their stripes."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size = count, size

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        angle = np.pi * (index % CLASSES) / CLASSES
        rows, columns = np.indices((self.size, self.size))
        noise = np.random.default_rng(index).normal(0, 0.2, (3, self.size, self.size))
        image = np.sin(rows * np.cos(angle) + columns * np.sin(angle)) + noise
        return Sample(sample=image, label=np.eye(CLASSES)[index % CLASSES])

    def get_sample_dims(self) -> SampleDims:
        return SampleDims(sample=[3, self.size, self.size], label=CLASSES)


class Fields(DistConvDataset):
    """Random volumes, with their mean and their standard deviation as the response."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.shape = count, [1, size, size, size]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        random = np.random.default_rng(index)
        mean, deviation = random.uniform(-1, 1), random.uniform(0.2, 1)
        return Sample(random.normal(mean, deviation, self.shape), response=[mean, deviation])

    def get_sample_dims(self) -> SampleDims:
        return SampleDims(sample=self.shape, response=2)


def get_sentence_pair(index: int) -> NDArray[np.int64]:
    """A padded sentence, and then its translation: the start token 1, and the sentence reversed."""
    random = np.random.default_rng(index)
    words = random.integers(2, VOCABULARY, random.integers(3, LENGTH))
    pair = np.zeros((2, LENGTH), np.int64)
    pair[0, : len(words)], pair[1, : len(words) + 1] = words, [1, *words[::-1]]
    return pair.ravel()


def count_sentence_pairs() -> int:
    return 512


def sentence_pair_dims() -> tuple[int]:
    return (2 * LENGTH,)
