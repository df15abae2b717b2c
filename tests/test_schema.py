"""Every message of the schema is implemented, or listed as refused in docs/reference/lbann.md."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    data_layer,
    experiment,
    launch,
    layer,
    operator,
    reader,
    tilewise,
    with_algorithm,
    with_tournaments,
)

SCHEMA = re.sub(
    r"//.*",
    "",
    "".join(p.read_text() for p in sorted(ROOT.glob("proto/*.proto")) if p.stem != "events"),
)
PAGE = (ROOT / "docs/reference/lbann.md").read_text()
TABLE = PAGE.split("## Refused")[1].split("\n## ")[0]
REFUSED = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", TABLE, re.MULTILINE))))


def members(oneof):
    body = re.search(rf"oneof {oneof} {{(.*?)}}", SCHEMA, re.DOTALL)[1]
    return re.findall(r"([\w.]+) (\w+) = \d+;", body)


def in_model(text, **settings):
    return experiment(data_layer() + text, **settings)


# How to put each choice of the schema into an experiment.
CHOICES = {
    "layer_type": lambda name: in_model(layer("y", "x", f"{name} {{}}")),
    "callback_type": lambda name: in_model(f"callback {{ {name} {{}} }}"),
    "metric_type": lambda name: in_model(f"metric {{ {name} {{}} }}"),
    "optimizer_type": lambda name: in_model(layer("y", "x", "prelu {}"), optimizer=f"{name} {{}}"),
    "initializer_type": lambda name: in_model(
        f"weights {{ name: 'w' initializer {{ {name} {{}} }} }}"
        + layer("y", "x", "weights: 'w' prelu {}")
    ),
    "transform_type": lambda name: in_model(
        "", readers=reader().replace("}", f"transforms {{ {name} {{}} }} }}")
    ),
}
USES = {
    **{
        (message, name): use(name)
        for oneof, use in CHOICES.items()
        for message, name in members(oneof)
    },
    **{
        (f"{name}Operator", name): in_model(layer("y", "x", operator(name)))
        for name in re.findall(r"message (\w+)Operator", SCHEMA)
    },
    **{(name, name): with_algorithm(in_model(""), name, "") for name in ("SGD", "KFAC", "LTFB")},
    **{
        (name, name): with_tournaments(in_model(""), name)
        for name in (
            "RandomPairwiseExchange",
            "TruncationSelectionExchange",
            "RegularizedEvolution",
        )
    },
}


def test_each_choice_is_taken_up_or_listed_as_refused():
    """Empty settings may be bad input. Only what is listed may be unsupported."""
    np.save("x.npy", np.ones((4, 2, 3, 3)))
    assert len(USES) > 260
    for (_, name), text in USES.items():
        Path("net.prototext").write_text(text)
        done = tilewise("describe", "--prototext=net.prototext")
        assert done.returncode in (0, 2), (name, done.stderr)
        assert ("is not supported" in done.stderr) == (name in REFUSED), (name, done.stderr)


def test_every_other_message_is_read_by_the_engine_or_listed_as_refused():
    source = "".join(p.read_text() for p in ROOT.glob("src/**/*.[ch]pp") if "_test" not in p.name)
    words = set(re.findall(r"\w+", source)) | REFUSED
    tried = {message.split(".")[-1] for message, _ in USES}
    unknown = []
    for message in set(re.findall(r"message (\w+)", SCHEMA)) - tried:
        fields = re.findall(rf"\b{message} (\w+) = \d+;", SCHEMA)
        if not words & {message, *fields, *(f"has_{field}" for field in fields)}:
            unknown.append(message)
    assert not unknown, " ".join(unknown)


@pytest.mark.parametrize("name", ["jag_conduit", "smiles", "numpy_npz_conduit_reader", "node2vec"])
def test_a_sites_own_reader_points_to_python(name):
    Path("net.prototext").write_text(in_model("", readers=reader(name=name)))
    assert "The python reader can serve" in tilewise("--prototext=net.prototext").stderr
    assert name in REFUSED


def test_the_layer_reference_is_up_to_date():
    written = launch([sys.executable, ROOT / "tools/layer_reference.py"]).stdout
    assert written.count("\n## ") == len(members("layer_type"))
    assert written == (ROOT / "docs/reference/layer-reference.md").read_text()
