"""LBANN's Python front end. docs/guides/lbann-scripts.md is the guide."""

from tilewise.callbacks import *
from tilewise.graph import Layer as Layer
from tilewise.graph import Weights as Weights
from tilewise.initializers import *
from tilewise.layers import *
from tilewise.lbann import aliases, messages
from tilewise.lbann import contrib as contrib
from tilewise.lbann import core as core
from tilewise.lbann import launcher as launcher
from tilewise.lbann import models as models
from tilewise.lbann import modules as modules
from tilewise.lbann import ops as ops
from tilewise.lbann import proto as proto
from tilewise.lbann import util as util
from tilewise.lbann.algorithms import *
from tilewise.lbann.evaluation import evaluate as evaluate
from tilewise.lbann.experiment import *
from tilewise.lbann.launcher import lbann_exe as lbann_exe
from tilewise.lbann.launcher import run as run
from tilewise.lbann.optimizers import *
from tilewise.lbann.selection import *
from tilewise.lbann.traversal import traverse_layer_graph as traverse_layer_graph
from tilewise.settings import Callback as Callback
from tilewise.settings import Initializer as Initializer
from tilewise.settings import Optimizer as Optimizer

DataType = messages.DataType
DeviceAllocation = messages.DeviceAllocation
ConvTensorOpsMode = messages.ConvTensorOpsMode
ShardingStrategy = messages.ShardingStrategy
SubgraphCommunication = messages.SubGraphCommunication

# For type checkers: `aliases` also sets these.
callbacks_pb2 = datatype_pb2 = layers_pb2 = lbann_pb2 = metrics_pb2 = model_pb2 = messages
objective_functions_pb2 = operators_pb2 = optimizers_pb2 = reader_pb2 = trainer_pb2 = messages
training_algorithm_pb2 = transforms_pb2 = weights_pb2 = messages


def has_feature(name: str) -> bool:
    """Whether Tilewise supports what this LBANN build option enables."""
    return name.upper() in {
        "CNPY",
        "DISTCONV",
        "FFTW",
        "HALF",
        "ONEDNN",
        "PYTHON",
        "TENSOR_PERMUTE",
    }


aliases.register()
