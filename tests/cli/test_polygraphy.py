"""Polygraphy's saved outputs and inputs. It wrote those in tests/data/polygraphy itself."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from dumps import noise
from tensor_files import pt_bytes, save

DATA = Path(__file__).parents[1] / "data/polygraphy"
X = noise(5, 7)


def encoded(values, write=np.save):
    buffer = io.BytesIO()
    write(buffer, values)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


def write_outputs(path, *runners):
    """A runner is a list of iterations, and each of those a dict of encoded arrays."""
    listed = [
        [
            f"runner-{path}",
            [{"outputs": {name: {"values": array} for name, array in arrays.items()}} for arrays in runner],
        ]
        for runner in runners
    ]
    Path(path).write_text(json.dumps({"lst": listed, "polygraphy_class": "RunResults"}))
    return path


def test_a_file_and_a_folder_hold_the_same(opdiff):
    assert opdiff.compare(DATA / "good.json", DATA / "good").verdict == "identical"
    assert opdiff.compare(DATA / "inputs.json", DATA / "inputs").verdict == "identical"


def test_the_first_wrong_output_is_blamed(opdiff):
    outcome = opdiff.compare(DATA / "bad.json", DATA / "good.json")
    assert (outcome.verdict, outcome.blamed) == ("different", ["gate"])


@pytest.mark.parametrize("inputs", ["inputs.json", "inputs"])
def test_saved_inputs_feed_two_models(opdiff, inputs):
    outcome = opdiff.compare(DATA / "bad.onnx", DATA / "good.onnx", "--input-data", DATA / inputs)
    assert outcome.verdict == "different" and outcome.says("sample 1")
    assert opdiff.run(DATA / "bad.onnx", DATA / "good.onnx", "--input-data", DATA / "good.json").says("--save-inputs")


@pytest.mark.parametrize(("model", "passes"), [("good", True), ("bad", False)])
def test_a_model_is_held_to_saved_outputs(opdiff, model, passes):
    outcome = opdiff.run(DATA / f"{model}.onnx", DATA / "final.json", "--input-data", DATA / "inputs.json")
    assert (outcome.status == 0) == passes


@pytest.mark.parametrize("count", [1, 2, 3, 200_000])
def test_arrays_of_any_length_and_form_are_decoded(opdiff, count):
    values = np.random.default_rng(0).integers(256, size=count, dtype=np.uint8)
    arrays = {
        "array": encoded(values),
        "older": encoded(values, np.savez),
        "tensor": {"tensor": base64.b64encode(pt_bytes(values)).decode()},
    }
    np.savez("golden.npz", **dict.fromkeys(arrays, values))
    outcome = opdiff.compare(write_outputs("target.json", [arrays]), "golden.npz")
    assert (outcome.verdict, len(outcome.rows)) == ("identical", 3)


def test_a_later_iteration_and_a_second_runner_count(opdiff):
    right, wrong = {"y": encoded(X)}, {"y": encoded(X + 1)}
    golden = write_outputs("golden.json", [right, right], [right, right])
    outcome = opdiff.compare(write_outputs("target.json", [right, right], [right, wrong]), golden)
    assert [(finding["op"], finding["step"]) for finding in outcome.findings] == [("runner1.y", 1)]
    assert opdiff.compare(write_outputs("short.json", [right], [right]), golden).verdict == "incomplete"


def test_an_output_on_one_side_is_a_gap(opdiff):
    golden = write_outputs("golden.json", [{"y": encoded(X), "z": encoded(X)}])
    assert opdiff.compare(write_outputs("target.json", [{"y": encoded(X)}]), golden).verdict == "incomplete"


def test_every_cut_is_named(opdiff):
    whole = Path(write_outputs("golden.json", [{"y": encoded(X[0])}])).read_bytes()
    for size in range(9, len(whole), 7):
        Path("cut.json").write_bytes(whole[:size])
        outcome = opdiff.run("cut.json", "golden.json")
        assert outcome.status == 2 and outcome.says(f"cut.json: is truncated at byte {size}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda text: text[:-1], "no multiple of 4"),
        (lambda text: text[:-8], "target.json, array y"),
        (lambda text: text[:-8] + "!" + text[-7:], "is no base64"),
        (lambda text: base64.b64decode(text).decode("latin-1"), "Latin-1"),
    ],
)
def test_a_damaged_array_does_not_pass(opdiff, text, words):
    write_outputs("target.json", [{"y": {"array": text(encoded(X)["array"])}}])
    outcome = opdiff.run("target.json", write_outputs("golden.json", [{"y": encoded(X)}]))
    assert outcome.status == 2 and outcome.says(words)


def test_its_other_files_are_refused_by_name(opdiff):
    Path("accuracy.json").write_text(json.dumps({"lst": [], "polygraphy_class": "AccuracyResults"}))
    assert opdiff.run("accuracy.json", DATA / "good.json").says("AccuracyResults", "--save-outputs")


def test_a_folder_without_an_iteration_is_refused(opdiff):
    Path(shutil.copytree(DATA / "good", "part"), "0000000000.json").unlink()
    outcome = opdiff.run("part", "part")
    assert outcome.status == 2 and outcome.says("lacks 0000000000.json")


@pytest.mark.parametrize("runners", [1, 2])
def test_one_output_of_a_model_does_not_excuse_the_next(opdiff, runners):
    errors = {"boxes": 0.001, "scores": 0.003, "masks": 0.009, "labels": 0.025}
    golden = {name: noise(8, 32, seed=seed) for seed, name in enumerate(errors)}
    off = {name: (golden[name] + error * noise(8, 32, seed=9)).astype(np.float16) for name, error in errors.items()}
    rounded = {name: values.astype(np.float16) for name, values in golden.items()}
    for path, arrays in ("golden.json", golden), ("off.json", off), ("rounded.json", rounded):
        write_outputs(path, *[[{name: encoded(values) for name, values in arrays.items()}]] * runners)
    assert opdiff.compare("off.json", "golden.json").verdict == "different"
    assert opdiff.compare("rounded.json", "golden.json").verdict == "rounding"


def test_the_error_of_numbered_layers_may_grow(opdiff):
    layers = {f"/layers.{n}/Add_output_0": noise(8, 32, seed=n) for n in range(16)}
    drift = noise(8, 32, seed=99) / 3000
    target = {name: (values + n * drift).astype(np.float16) for n, (name, values) in enumerate(layers.items())}
    for path, arrays in ("golden.json", layers), ("target.json", target):
        write_outputs(path, [{name: encoded(values) for name, values in arrays.items()}])
    assert opdiff.compare("target.json", "golden.json").verdict == "rounding"


@pytest.mark.parametrize("name", ["outputs.json", "more/logits.npy", "more/0000000000.json"])
def test_results_beside_the_iterations_are_a_gap(opdiff, name):
    path = Path(shutil.copytree(DATA / "good", "target"), name)
    path.parent.mkdir(exist_ok=True)
    save(path, X) if path.suffix == ".npy" else write_outputs(path, [{"y": encoded(X)}])
    outcome = opdiff.compare("target", DATA / "good")
    assert outcome.verdict == "incomplete" and outcome.says(name, "beside its dump")
