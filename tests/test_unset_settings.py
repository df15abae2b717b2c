"""A setting that is left at zero gets its usual default, or training refuses it."""

from pathlib import Path

import numpy as np
import pytest
from driver import (
    callback,
    data_layer,
    error_of,
    experiment,
    layer,
    objective,
    objectives,
    operator,
    printed,
    tilewise,
    train,
    with_algorithm,
    with_tournaments,
    written_values,
)

SGD = "sgd { learn_rate: 0.1 }"
NET = (
    data_layer()
    + layer("fc", "x", "fully_connected { num_neurons: 3 }")
    + layer("loss", "fc", "l2_norm2 {}")
    + objective("loss")
)


@pytest.fixture(autouse=True)
def samples(in_scratch_folder):
    np.save("x.npy", np.random.default_rng(0).normal(size=(8, 2, 4)))


def refusal(text):
    Path("net.prototext").write_text(text)
    return error_of(tilewise("--prototext=net.prototext"))


def on_x(body):
    return layer("y", "x", body)


PERTURB = "output_name: 'fc_linearity_weights' "
MODELS = [
    (on_x("dropout {}"), "dropout layer 'y': keep_prob is 0 or unset"),
    (layer("y", "", "bernoulli { neuron_dims: 2 }"), "prob is 0"),
    (layer("y", "", "gaussian { mean: 1 neuron_dims: 2 }"), "stdev is 0"),
    (on_x("entrywise_batch_normalization { epsilon: 1 }"), "decay is 0"),
    (on_x("entrywise_batch_normalization { decay: 0.5 }"), "epsilon is 0"),
    (on_x("local_response_normalization { window_width: 3 }"), "lrn_alpha is 0"),
    (on_x("local_response_normalization { window_width: 3 lrn_alpha: 1 }"), "lrn_beta is 0"),
    (on_x("local_response_normalization { window_width: 3 lrn_alpha: 1 lrn_beta: 1 }"), "lrn_k is"),
    (
        on_x("dist_embedding { num_embeddings: 2 embedding_dim: 2 sparse_sgd: true }"),
        "learning_rate is 0",
    ),
    (on_x("in_top_k {}"), "k is 0"),
    (layer("y", "x x", "top_k_categorical_accuracy {}"), "k is 0"),
    (on_x(operator("Clamp")), "min and max are 0"),
    (layer("y", "x x x", operator("Select")), "epsilon is 0"),
    (
        on_x("pooling { pool_mode: 'max' pool_dims_i: 2 pool_strides_i: 1 pool_pads: 1 }"),
        "Set pool_pads_i",
    ),
    (layer("y", "x fc", "gather { axis { value: 2 } }"), "axis"),
    (on_x("fft {}") + layer("z", "y", "identity {}"), "drop the imaginary part of 'y'"),
    (
        "weights { name: 'w' initializer { normal_initializer { mean: 1 } } }"
        + layer("y", "", "weights: 'w' weights_layer { dims: 2 }"),
        "weights 'w': standard_deviation is 0",
    ),
    (
        "weights { name: 'w' optimizer { sgd {} } }"
        + layer("y", "", "weights: 'w' weights_layer { dims: 2 }"),
        "weights 'w': optimizer 'sgd': learn_rate is unset",
    ),
    (callback("adaptive_learning_rate"), "amt is 0"),
    (callback("step_learning_rate", "step: 1"), "amt is 0"),
    (callback("drop_fixed_learning_rate", "drop_epoch: 1"), "amt is 0"),
    (callback("drop_fixed_learning_rate", "amt: 0.5"), "drop_epoch is 0"),
    (callback("set_learning_rate", "step: 1"), "val is unset"),
    (callback("set_learning_rate", "val: 1"), "step is 0"),
    (callback("linear_growth_learning_rate", "num_epochs: 2"), "target is unset"),
    (callback("poly_learning_rate", "max_iter: 2"), "power is 0"),
    (callback("cosine_decay_learning_rate", "decay_steps: 2"), "lr_max is 0"),
    (callback("cosine_decay_learning_rate", "lr_max: 1"), "decay_steps and lr_min are 0"),
    (callback("optimizerwise_adaptive_learning_rate"), "scale is 0"),
    (callback("clip_gradient_norm"), "value is 0"),
    (callback("alternate_updates", "iters_1: 1 iters_2: 1"), "layers_1 and layers_2 are"),
    (callback("alternate_updates", "layers_2: 'fc' iters_1: 1"), "iters_2 is 0"),
    (callback("replace_weights"), "source_layers is"),
    (callback("perturb_learning_rate"), "learning_rate_factor is 0"),
    (callback("perturb_adam", "eps_factor: 1"), "none of its weights has an optimizer"),
    (callback("perturb_dropout", "keep_dropout_factor: 1"), "no dropout layer"),
    (callback("perturb_weights", PERTURB), "scale is 0"),
    (callback("perturb_weights", PERTURB + "scale: 1"), "perturb_probability is 0"),
    (callback("perturb_weights", PERTURB + "scale: 1 perturb_probability: 1"), "lower and upper"),
    (callback("early_stopping"), "there is no validation data"),
    (callback("minibatch_schedule", "starting_mbsize: 1 step { epoch: 1 mbsize: 5 }"), "at most 4"),
]


@pytest.mark.parametrize(("model", "expected"), MODELS, ids=[row[1] for row in MODELS])
def test_a_useless_setting_of_the_model_is_refused(model, expected):
    assert expected in refusal(experiment(NET + model, optimizer=SGD))


@pytest.mark.parametrize(
    ("optimizer", "field"),
    [
        ("sgd { momentum: 0.9 }", "learn_rate"),
        ("adam {}", "learn_rate"),
        ("adagrad {}", "learn_rate"),
        ("rmsprop { learn_rate: 0.1 }", "decay_rate"),
        ("hypergradient_adam { init_learning_rate: 0.1 }", "hyper_learning_rate"),
    ],
)
def test_a_useless_setting_of_the_optimizer_is_refused(optimizer, field):
    assert f"{field} is unset" in refusal(experiment(NET, optimizer=optimizer))


def test_an_algorithm_that_would_do_nothing_is_refused():
    text = experiment(NET, optimizer=SGD, epochs=0)
    assert "max_tournaments is 0" in refusal(
        with_tournaments(text, "RegularizedEvolution", rounds=0)
    )
    text = text.replace("fully_connected { num_neurons: 3 }", "prelu {}")
    kfac = "sgd { stopping_criteria { max_epochs: 1 } }"
    assert "applies to none" in refusal(with_algorithm(text, "KFAC", kfac))


def test_a_schedule_may_start_from_a_rate_of_zero():
    warm_up = callback("linear_growth_learning_rate", "target: 0.05 num_epochs: 1")
    found = objectives(train(experiment(NET + warm_up, optimizer="sgd {}", batch=8, epochs=3)))
    assert found[0] == found[1] > found[2]


def test_a_zero_that_is_written_out_is_followed():
    def losses(optimizer):
        return objectives(train(experiment(NET, optimizer=optimizer, batch=8, epochs=3)))

    assert losses("sgd { learn_rate: 0 }") == pytest.approx([losses(SGD)[0]] * 3)
    # Both move each weight by the rate.
    signs = losses("adam { learn_rate: 0.1 beta1: 0 beta2: 0 eps: 0 }")
    assert signs == pytest.approx(losses("rmsprop { learn_rate: 0.1 decay_rate: 0 eps: 0 }"))


def test_a_run_that_does_not_train_takes_them():
    text = experiment(NET + on_x("dropout {}"), optimizer="sgd {}", epochs=0)
    assert train(text)["steps"] == []


@pytest.mark.parametrize(
    ("short", "rest"),
    [
        ("adam { learn_rate: 0.1", "beta1: 0.9 beta2: 0.999 eps: 1e-8"),
        ("adam { learn_rate: 0.1 beta2: 0.9", "beta1: 0 eps: 1e-8"),
        (
            "hypergradient_adam { init_learning_rate: 0.1 hyper_learning_rate: 1e-4",
            "beta1: 0.9 beta2: 0.999 eps: 1e-8",
        ),
    ],
)
def test_adam_has_the_usual_defaults(short, rest):
    found, expected = (
        objectives(train(experiment(NET, optimizer=f"{short} {more} }}", epochs=3)))
        for more in ("", rest)
    )
    assert found == expected


def test_weights_without_an_initializer_start_as_their_layer_says():
    names = ["matrix", "scale", "bias", "mean", "variance"]
    model = data_layer() + "".join(f"weights {{ name: '{name}' }}" for name in names)
    model += layer("fc", "x", "weights: 'matrix' fully_connected { num_neurons: 200 }")
    norm = "batch_normalization { scale_init: 1.5 bias_init: -2 }"
    model += layer("norm", "fc", f"weights: {names[1:]} {norm}")
    said = printed(experiment(model, epochs=0), "--write-experiment=out.prototext")
    assert "notice" not in said
    matrix, *others = (written_values("out.prototext", name) for name in names)
    assert matrix.std() == pytest.approx(np.sqrt(2 / 8), 0.1)
    assert [set(values) for values in others] == [{1.5}, {-2}, {0}, {1}]
