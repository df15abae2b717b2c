"""LBANN's networks, as modules. The classifiers return logits."""

from tilewise.lbann.models.alexnet import AlexNet
from tilewise.lbann.models.lenet import LeNet
from tilewise.lbann.models.resnet import ResNet, ResNet18, ResNet34, ResNet50, ResNet101, ResNet152
from tilewise.lbann.models.roberta import RoBERTa, RoBERTaMLM
from tilewise.lbann.models.subgraph import TransformerAllSubgraph
from tilewise.lbann.models.transformer import (
    Transformer,
    TransformerDecoderLayer,
    TransformerEncoderLayer,
)

__all__ = [
    "AlexNet",
    "LeNet",
    "ResNet",
    "ResNet18",
    "ResNet34",
    "ResNet50",
    "ResNet101",
    "ResNet152",
    "RoBERTa",
    "RoBERTaMLM",
    "Transformer",
    "TransformerAllSubgraph",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
]
