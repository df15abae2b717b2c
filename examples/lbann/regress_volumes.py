"""Estimates the parameters of generated volumes, with each volume split across ranks.

python -m tilewise.lbann regress_volumes.py --procs-per-node=2 --depth-groups=2
"""

# mypy: disable-error-code="import-not-found, misc"
import argparse
import sys

import generated
import lbann.contrib.args
import lbann.contrib.launcher
import lbann.modules as lm
from lbann.core.util import get_parallel_strategy_args

parser = argparse.ArgumentParser(description=__doc__)
lbann.contrib.args.add_scheduler_arguments(parser, "regress_volumes")
lbann.contrib.args.add_training_arguments(parser, default_minibatch_size=4, default_epochs=6)
lbann.contrib.args.add_optimizer_arguments(parser, "adam", 0.003)
parser.add_argument("--depth-groups", type=int, default=1)
args = parser.parse_args()

x, truth = lbann.Input(data_field="samples"), lbann.Input(data_field="responses")
strategy = get_parallel_strategy_args(depth_groups=args.depth_groups)
for channels in (4, 8):
    block = lm.Convolution3dModule(
        channels, 3, stride=2, padding=1, activation=lbann.LeakyRelu, parallel_strategy=strategy
    )
    x = block(x)
loss = lbann.MeanSquaredError([lm.FullyConnectedModule(2)(lbann.ChannelwiseMean(x)), truth])
model = lbann.Model(
    args.num_epochs, layers=loss, objective_function=loss, callbacks=[lbann.CallbackPrint()]
)

reader = lbann.util.data.construct_python_dataset_reader(generated.Fields(32, 16))
sys.exit(
    lbann.contrib.launcher.run(
        lbann.Trainer(args.mini_batch_size),
        model,
        lbann.reader_pb2.DataReader(reader=[reader]),
        lbann.contrib.args.create_optimizer(args),
        job_name=args.job_name,
        environment=lbann.contrib.args.get_distconv_environment(),
        **lbann.contrib.args.get_scheduler_kwargs(args),
    )
)
