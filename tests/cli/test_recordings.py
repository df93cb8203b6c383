"""Reads tests/data/recording, which format 1 must always open.

It has two steps of Sequential(Linear(2, 2), ReLU()) with the weight [[1, 2], [3, -4]] and no bias, on the inputs
[1, 1] and then [2, 1]. The first step has a backward pass.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from dumps import call, floats, module, write_dump

FIXTURE = Path(__file__).parents[1] / "data/recording"
INDEX = Path("target/step0/rank0/recording.json")
WEIGHT = floats(1, 2, 3, -4).reshape(2, 2)


@pytest.fixture(autouse=True)
def copies(opdiff):
    for side in "target", "golden":
        shutil.copytree(FIXTURE, side)


def edit(old, new):
    text = INDEX.read_text()
    assert old in text
    INDEX.write_text(text.replace(old, new, 1))


def flat(outcome):
    return " ".join(outcome.text.split())


def test_it_holds_what_was_recorded(opdiff):
    outcome = opdiff.compare()
    assert outcome.verdict == "identical" and outcome.counts["not_compared"] == 0
    files = {path.stem: path for path in opdiff.convert("target/step1").folder.rglob("*.npy")}
    assert np.array_equal(np.load(files["Module.0.Linear.forward.0.parameters.weight"]), WEIGHT)
    assert np.load(files["Module.Sequential.forward.0.output.0"]).tolist() == [4, 2]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("calls", [False, True])
def test_it_compares_with_a_dump_that_lacks_the_outermost_module(opdiff, task, calls):
    x, y = floats(2, 1), floats(4, 2)
    ops = [
        call("Functional.linear", [x, WEIGHT, None], [y]),
        module("0.Linear", [x], [y], parameters={"weight": WEIGHT}),
        call("Functional.relu", [y], [y]),
        module("1.ReLU", [y], [y]),
    ]
    write_dump("dump", ops if calls else ops[1::2], task, step=1)
    assert opdiff.compare("target/step1", "dump/step1").verdict in ("identical", "rounding")
    assert opdiff.compare("dump/step1", "target/step1").verdict in ("identical", "rounding")
    write_dump("short", ops[:2], task, step=1)
    assert opdiff.compare("short/step1", "target/step1").verdict == "incomplete"


def test_a_finding_has_its_call_site(opdiff):
    (file,) = Path("target/step1/rank0").glob("*.safetensors")
    file.write_bytes(file.read_bytes().replace(floats(4, 2).tobytes(), floats(4, 9).tobytes()))
    outcome = opdiff.compare()
    assert outcome.blamed == ["Functional.linear.0.forward"] and outcome.says("called at", "example.py:")


def test_an_index_that_is_cut_keeps_its_whole_records(opdiff):
    text = INDEX.read_bytes()
    names = list(json.loads(text)["records"])
    ends = [at - (text[at - 1] == ord(",")) for at, byte in enumerate(text) if byte == ord("\n")][1:]
    near = [end + offset for end in (ends[0], ends[-1]) for offset in (-1, 0, 1, 2)]
    for size in [0, 5, 60, *range(200, len(text), len(text) // 12), *near, len(text) - 1]:
        INDEX.write_bytes(text[:size])
        outcome = opdiff.run("target/step0", "golden/step0")
        whole = sum(end <= size for end in ends)
        assert outcome.status == 2
        assert (f"up to {names[whole - 1]};" if whole else "holds no whole record") in flat(outcome), size


def test_a_step_that_was_only_announced_is_a_gap(opdiff):
    header = INDEX.read_text().splitlines(keepends=True)[0]
    for side in "target", "golden":
        Path(side, "step2/rank0").mkdir(parents=True)
        Path(side, "step2/rank0/recording.json").write_text(header)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and "was killed before this step" in flat(outcome)
    assert opdiff.compare("target", "golden", "--steps", "0-1").verdict == "identical"


def test_a_tensor_file_that_is_cut_or_lost_never_passes(opdiff):
    (file,) = INDEX.parent.glob("*.safetensors")
    content = file.read_bytes()
    for size in 0, 7, 100, len(content) - 20, len(content) - 1:
        file.write_bytes(content[:size])
        outcome = opdiff.compare()
        assert outcome.verdict == "incomplete" and file.name in outcome.text
    assert outcome.counts["compared"] > outcome.counts["not_compared"] > 0
    file.unlink()
    assert f"lacks {file.name} beside it" in flat(opdiff.compare())


def test_a_cut_file_that_two_steps_share_is_named_one_way(opdiff):
    (file,) = INDEX.parent.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:7])
    outcome = opdiff.compare()
    assert {gap.split(": ")[0] for gap in outcome.summary["gaps"]} == {str(file)}
    assert str(Path.cwd()) not in json.dumps(outcome.rows)


@pytest.mark.parametrize("suffix", ["", ".pt"])
def test_a_matrix_is_applied_to_a_recorded_tensor(opdiff, suffix):
    name = "Module.Sequential.forward.0.output.0"
    np.save("double.npy", 2 * np.eye(2, dtype=np.float32))
    Path("matmul.yaml").write_text(f"right_matmul:\n  target_tensor_map:\n    double.npy: [{name}{suffix}]\n")
    outcome = opdiff.compare("target/step1", "golden/step1", "--matmul", "matmul.yaml")
    assert outcome.verdict == "different" and outcome.summary["warnings"] == []
    assert [finding["tensor"] for finding in outcome.findings] == [name]


def test_a_step_alone_says_what_it_lacks(opdiff):
    shutil.rmtree("target/step0")
    outcome = opdiff.compare("target/step1", "golden/step1")
    assert outcome.verdict == "incomplete" and "put the folder step0" in flat(outcome)


def test_tensors_without_their_index_are_not_loose_tensors(opdiff):
    INDEX.unlink()
    outcome = opdiff.run("target/step0/rank0", "golden/step0/rank0")
    assert outcome.status == 2 and "recording.json" in outcome.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version":1', '"version":2', "a later release of opdiff"),
        ('"version":1,', "", "no format version"),
        ('"error":null', '"error":"KeyError: 3"', "ended with KeyError: 3"),
        ('"file":"', '"file":"../../../golden/step0/rank0/', "could not be read in full"),
        ('"file":', '"step":-1,"file":', "could not be read in full"),
        ('"key":"', '"key":"other', "has no tensor other"),
        ('"dtype":"torch.float32"', '"dtype":"torch.int32"', "but the index has int32"),
        ('"shape":[2]', '"shape":[-2]', "could not be read in full"),
        ('"output":', '"output"', "invalid JSON"),
        ('"output":{', '"output":{"9":{"type":"map","unrecorded":true},', "forward.output.9 (of type map)"),
    ],
)
def test_a_changed_index_is_told(opdiff, old, new, words):
    edit(old, new)
    outcome = opdiff.run("target", "golden")
    assert outcome.status == 2 and words in flat(outcome)


def test_a_shape_beyond_the_stored_tensor_is_not_read(opdiff):
    edit('"shape":[2]', '"shape":[2000000]')
    outcome = opdiff.run("target/step0", "target/step0")
    assert outcome.status == 2 and "but the index has float32 [2000000]" in flat(outcome)


def test_members_of_a_later_writer_are_ignored(opdiff):
    edit('"records":', '"host":{"name":"a"},"records":')
    edit('"input":', '"stream":[1],"input":')
    assert opdiff.compare().verdict == "identical"


def test_a_folder_with_a_recording_and_a_dump_is_refused(opdiff):
    (rank,) = Path(write_dump("dump", [call("Torch.relu", [WEIGHT], [WEIGHT])])).rglob("dump.json")
    shutil.copy(rank, INDEX.with_name("copy.json"))
    outcome = opdiff.compare()
    assert outcome.status == 2 and outcome.says("holds several dumps", "recording.json", "copy.json")


def test_a_lost_step_is_missed_by_the_name_of_its_own_index(opdiff):
    shutil.rmtree(INDEX.parent)
    INDEX.parent.mkdir()
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(str(INDEX))
