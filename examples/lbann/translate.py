"""Trains a transformer to reverse sentences, through a batch script that it puts together.

python -m tilewise.lbann translate.py --procs-per-node=2
"""

# mypy: disable-error-code="import-not-found, misc"
import argparse
import os
import sys

import lbann
import lbann.contrib.args
import lbann.contrib.launcher
from generated import LENGTH, VOCABULARY
from lbann.launcher.batch_script import BatchScript
from lbann.models.transformer import LayerNorm, Transformer
from lbann.modules.transformer import encoding

WIDTH = 32


def piece(x: lbann.Layer, begin: int, end: int) -> lbann.Layer:
    return lbann.Identity(lbann.Slice(x, slice_points=[begin, end]))


def make_model(epochs: int) -> lbann.Model:
    tokens = lbann.Input(data_field="samples")
    table = lbann.Weights(lbann.NormalInitializer(standard_deviation=WIDTH**-0.5), name="table")
    vectors = lbann.Embedding(
        tokens, weights=table, num_embeddings=VOCABULARY, embedding_dim=WIDTH, padding_idx=0
    )
    vectors = lbann.Scale(vectors, constant=WIDTH**0.5)
    positions = encoding.PositionalEncoding(WIDTH)
    source = positions.apply_input(piece(vectors, 0, LENGTH), LENGTH)
    target = positions.apply_input(piece(vectors, LENGTH, 2 * LENGTH - 1), LENGTH - 1)
    transformer = Transformer(WIDTH, 4, 1, 1, dropout=0, pre_layernorm=True, name="transformer")
    result = LayerNorm(WIDTH)(transformer(source, target, LENGTH - 1))
    logits = lbann.ChannelwiseFullyConnected(
        result, weights=table, output_channel_dims=[VOCABULARY], bias=False, transpose=True
    )
    probabilities = lbann.TensorPermute(lbann.ChannelwiseSoftmax(logits), axes=[1, 0])
    # Padding becomes a label outside the classes, which the loss leaves out.
    labels = lbann.Reshape(piece(tokens, LENGTH + 1, 2 * LENGTH), dims=[1, LENGTH - 1])
    labels = lbann.Select(labels, lbann.Identity(labels), value=0, if_true=VOCABULARY + 1)
    loss = lbann.CrossEntropy(probabilities, labels, use_labels=True)
    return lbann.Model(
        epochs,
        layers=lbann.traverse_layer_graph(tokens),
        objective_function=lbann.Scale(loss, constant=1 / (LENGTH - 1)),
        callbacks=[lbann.CallbackPrint()],
    )


def make_script(args: argparse.Namespace) -> BatchScript:
    settings = lbann.contrib.args.get_scheduler_kwargs(args)
    settings.pop("setup_only", None)
    script = lbann.contrib.launcher.make_batch_script(job_name=args.job_name, **settings)

    data = lbann.reader_pb2.DataReader()
    reader = data.reader.add(name="python", role="train", shuffle=True, fraction_of_data_to_use=1)
    reader.python.module = "generated"
    reader.python.module_dir = os.path.dirname(os.path.realpath(__file__))
    reader.python.sample_function = "get_sentence_pair"
    reader.python.num_samples_function = "count_sentence_pairs"
    reader.python.sample_dims_function = "sentence_pair_dims"

    model, trainer = make_model(args.num_epochs), lbann.Trainer(args.mini_batch_size)
    model.callbacks += lbann.contrib.args.create_profile_callbacks(args)
    if args.checkpoint:
        trainer.callbacks.append(
            lbann.CallbackCheckpoint(checkpoint_dir="saved", checkpoint_epochs=1)
        )
    file = os.path.join(script.work_dir, "experiment.protobin")
    optimizer = lbann.contrib.args.create_optimizer(args)
    lbann.proto.save_prototext(
        file, binary=True, trainer=trainer, model=model, data_reader=data, optimizer=optimizer
    )
    flags = [f"--prototext={file}", *lbann.contrib.args.get_profile_args(args)]
    script.add_parallel_command([lbann.lbann_exe(), *flags])
    script.add_command("status=$?")
    script.add_command('echo "Ended at $(date)"')
    script.add_command("exit $status")
    return script


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    lbann.contrib.args.add_scheduler_arguments(parser, "translate")
    lbann.contrib.args.add_training_arguments(parser, default_minibatch_size=32, default_epochs=12)
    lbann.contrib.args.add_optimizer_arguments(parser, "adamw", 0.005)
    lbann.contrib.args.add_profiling_arguments(parser)
    arguments = parser.parse_args()
    batch_script = make_script(arguments)
    sys.exit(batch_script.write() if arguments.setup_only else batch_script.run())
