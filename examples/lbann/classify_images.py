"""Trains one of `lbann.models` on generated images.

python -m tilewise.lbann classify_images.py --network=resnet18 --procs-per-node=2
"""

# mypy: disable-error-code="import-not-found, misc"
import argparse
import sys

import generated
import lbann
import lbann.contrib.args
import lbann.contrib.launcher
import lbann.contrib.models.wide_resnet
import lbann.models
import lbann.util.amp
from lbann.util.data import construct_python_dataset_reader

NETWORKS = {
    "lenet": lbann.models.LeNet,
    "alexnet": lbann.models.AlexNet,
    "resnet18": lbann.models.ResNet18,
    "resnet50": lbann.models.ResNet50,
    "wide_resnet50": lbann.contrib.models.wide_resnet.WideResNet50_2,
}

parser = argparse.ArgumentParser(description=__doc__)
lbann.contrib.args.add_scheduler_arguments(parser, "classify_images")
lbann.contrib.args.add_training_arguments(parser, default_minibatch_size=16, default_epochs=4)
lbann.contrib.args.add_optimizer_arguments(parser, default_learning_rate=0.002)
lbann.contrib.args.add_profiling_arguments(parser)
lbann.contrib.args.add_amp_arguments(parser)
parser.add_argument("--network", choices=NETWORKS, default="lenet")
parser.add_argument("--size", type=int, default=32, help="of an image. AlexNet needs 67 or more")
parser.add_argument("--samples", type=int, default=64)
args = parser.parse_args()

images, labels = lbann.Input(data_field="samples"), lbann.Input(data_field="labels")
probabilities = lbann.Softmax(NETWORKS[args.network](generated.CLASSES)(images))
loss = lbann.CrossEntropy(probabilities, labels)
accuracy = lbann.CategoricalAccuracy(probabilities, labels)
layers = list(lbann.traverse_layer_graph([images, labels]))
kernels = {layer.weights[0] for layer in layers if type(layer) is lbann.Convolution}

callbacks = [lbann.CallbackPrint(), lbann.CallbackTimer()]
model = lbann.Model(
    args.num_epochs,
    layers=layers,
    objective_function=[loss, lbann.L2WeightRegularization(kernels, scale=1e-6)],
    metrics=[lbann.Metric(accuracy, name="accuracy", unit="%")],
    callbacks=callbacks + lbann.contrib.args.create_profile_callbacks(args),
)
lbann.util.amp.enable_amp(model, args)

reader = construct_python_dataset_reader(generated.Stripes(args.samples, args.size))
sys.exit(
    lbann.contrib.launcher.run(
        lbann.Trainer(args.mini_batch_size),
        model,
        lbann.reader_pb2.DataReader(reader=[reader]),
        lbann.contrib.args.create_optimizer(args),
        job_name=args.job_name,
        lbann_args=lbann.contrib.args.get_profile_args(args),
        **lbann.contrib.args.get_scheduler_kwargs(args),
    )
)
