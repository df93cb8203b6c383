"""docs/interface.md lists the package's names, with their arguments and members, no more and no less."""

import inspect
import json
from pathlib import Path

import torch
from manual import interface_options, names, rows

import opdiff
from opdiff._options import Options

PAGE = "docs/interface.md"


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_names_arguments_and_members():
    listed = {names(name)[0]: names(members) for name, members, _ in rows(PAGE, "Python")}
    assert listed.keys() - {"__version__"} == public(opdiff) == {*opdiff.__all__, "msprobe"}
    assert sorted(listed["msprobe"]) == opdiff.msprobe.__all__
    for name in opdiff.__all__:
        if inspect.isfunction(function := getattr(opdiff, name)):
            assert [word for word in inspect.signature(function).parameters if word != "options"] == listed[name]
    assert {kind.__module__ for kind in (opdiff.Error, opdiff.Recording, opdiff.Result)} == {"opdiff"}
    assert public(opdiff.compare(1, 1)) == set(listed["Result"])
    assert public(opdiff.record(torch.nn.ReLU(), "run")) == set(listed["Recording"])


def test_options():
    assert interface_options("Python") == Options.__annotations__.keys()


def test_recording_and_comparing_choose_with_the_same_words():
    shared = inspect.signature(opdiff.record).parameters.keys() & Options.__annotations__.keys()
    assert shared == {"include", "ignore", "steps", "ranks"}


def test_the_version_of_a_recording():
    model = torch.nn.ReLU()
    with opdiff.record(model, "run"):
        model(torch.ones(1))
    (listed,) = (version for name, version, *_ in rows(PAGE, "Stored formats") if "recording" in name)
    assert json.loads(Path("run/step0/rank0/recording.json").read_text())["version"] == int(listed)
