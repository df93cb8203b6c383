"""Parts that are merged give what one process gives, and a finished part is not done again."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from dumps import call, floats, module, noise, three_ops, write_dump
from jobs import outputs, training_step, write_job, write_ranks, write_reduced

ROOT = Path(__file__).resolve().parents[2]


def make_part(opdiff, number, *options, folder="parts"):
    outcome = opdiff.run("target", "golden", "--part", number, "-o", folder, *options)
    assert outcome.status == 0 and outcome.says("no verdict"), outcome.text
    return outcome


def merge(opdiff, *paths):
    return opdiff.run("merge", *paths, "-o", "merged", folder=Path("merged"))


def assert_merges_as_one(opdiff, counts, *options):
    whole = opdiff.compare("target", "golden", *options)
    for count in counts:
        for index in range(count):
            make_part(opdiff, f"{index}/{count}", *options, folder=f"parts{count}")
    shutil.rmtree("target")
    shutil.rmtree("golden")
    for count in counts:
        merged = merge(opdiff, f"parts{count}")
        assert (merged.status, merged.stdout) == (whole.status, whole.stdout.replace(f"{whole.folder}/", "merged/"))
        assert outputs("merged") == outputs(whole.folder)
    return whole


def test_any_number_of_parts(opdiff):
    write_job(task="tensor")
    whole = assert_merges_as_one(opdiff, (1, 2, 4, 8))
    assert [(finding["step"], finding["rank"]) for finding in whole.findings] == [(1, 2)]
    bare = opdiff.run("merge", *sorted(Path("parts4").iterdir(), reverse=True))
    assert bare.status == 1 and whole.stdout.startswith(bare.stdout)


def test_options_gaps_and_hints(opdiff):
    write_job(ranks=4, faulty=None)
    shutil.rmtree("golden/step1/rank1")
    Path("target/step0/rank2/dump.json").write_text("{")
    shutil.rmtree("target/step1/rank3")
    write_dump("target", [call("Torch.only_here", [floats(1)], [floats(2)])], "statistics", step=1, rank=3)
    shutil.rmtree("golden/step1/rank3")
    write_dump("golden", [call("Torch.and_here", [floats(1)], [floats(2)])], "statistics", step=1, rank=3)
    Path("names.yaml").write_text("Torch.only_here.0.forward.output.0: Torch.and_here.0.forward.output.0\nnone: none\n")
    options = ["--data-mapping", "names.yaml", "--explain", "Torch", "--ignore", "only_here", "--ignore", "absent"]
    whole = assert_merges_as_one(opdiff, (3,), *options, "--cosine", "0.9")
    assert whole.verdict == "incomplete"
    idle = [warning.split(",")[0].split(";")[0] for warning in whole.summary["warnings"] if "matches no" in warning]
    assert idle == ["names.yaml: line 2: matches nothing", "--ignore 'absent' matches no operator"]


def test_a_fault_in_a_step_of_another_part_is_inherited(opdiff):
    for step, spoiled in enumerate([{}, {"gain": 3}, {"drift": 0.3}, {"drift": 0.5}]):
        ops = training_step(0, **spoiled)[:-1]
        write_dump("target", ops, step=step)
        write_dump("golden", training_step(0)[:-1], step=step)
    assert {finding["step"] for finding in opdiff.compare("target", "golden", "--steps", "3").findings} == {3}
    whole = assert_merges_as_one(opdiff, (2, 4))
    assert [(finding["step"], finding["places"]) for finding in whole.findings] == [(1, [])]


def test_the_rounding_of_a_step_of_another_part_is_expected(opdiff):
    for step, off in enumerate([{"blur": 6e-7}, {"drift": 1e-3 + 1e-6}]):
        write_dump("target", training_step(0, **off), step=step)
        write_dump("golden", training_step(0, drift=1e-3 * step), step=step)
    alone = opdiff.compare("target", "golden", "--steps", "1")
    whole = assert_merges_as_one(opdiff, (2,))
    assert whole.verdict == "rounding" and [row for row in whole.rows if row["step"] == "1"] != alone.rows


def test_a_fault_on_a_rank_of_another_part_is_inherited(opdiff):
    write_reduced("target", 3)
    write_reduced("golden", 1)
    whole = assert_merges_as_one(opdiff, (3,))
    assert [finding["rank"] for finding in whole.findings] == [1]
    assert [(row["rank"], row["op"]) for row in whole.rows if row["state"] == "faulty"] == [("1", whole.blamed[0])]


def test_joined_ranks_stay_in_one_part(opdiff):
    for step in range(2):
        x, weight = noise(4, 8, seed=step), noise(16, 8, seed=5)
        write_dump("golden", [module("up.Linear", [x], [x @ weight.T], parameters={"weight": weight})], step=step)
        for rank, shard in enumerate(np.split(weight, 2)):
            ops = [module("up.Linear", [x], [x @ shard.T], parameters={"weight": shard})]
            write_dump("target", ops, step=step, rank=rank)
    whole = assert_merges_as_one(opdiff, (2, 3))
    assert whole.verdict in ("identical", "rounding") and any("slice" in row["layout"] for row in whole.rows)


def test_loose_tensors_are_one_unit(opdiff):
    for side, gain in (("target", 2), ("golden", 1)):
        os.mkdir(side)
        np.save(f"{side}/x.npy", gain * noise(8))
    assert assert_merges_as_one(opdiff, (2,)).verdict == "different"


def test_ranks_in_one_process_do_not_depend_on_the_threads(opdiff):
    write_job(ranks=11, steps=2, task="tensor")
    one, many = (opdiff.compare("target", "golden", "--threads", threads) for threads in (1, 4))
    assert outputs(one.folder) == outputs(many.folder)
    assert list(dict.fromkeys((int(row["step"]), int(row["rank"])) for row in many.rows)) == [
        (step, rank) for step in range(2) for rank in range(11)
    ]


def test_what_many_ranks_say_does_not_bury_what_one_says(opdiff):
    for rank in range(20):
        shutil.rmtree(write_dump("target", three_ops(), rank=rank) / "dump_tensor_data")
        write_dump("golden", three_ops(), rank=rank)
    Path("golden/step0/rank19/dump.json").write_text("")
    outcome = opdiff.compare()
    assert outcome.says("golden/step0/rank19/dump.json") and not outcome.says("rank18")
    assert sum("has no dump_tensor_data" in gap for gap in outcome.summary["gaps"]) == 19


def test_a_finished_part_is_not_done_again(opdiff):
    write_job(ranks=2, faulty=None, task="tensor")
    part = Path("parts/part-1-of-2.opdiff")
    Path("names.yaml").write_text("a: b\n")

    def is_redone(*options):
        os.utime(part, (0, 0))
        outcome = make_part(opdiff, "1/2", *options)
        assert outcome.says("already finished") == (part.stat().st_mtime == 0)
        return not outcome.says("already finished")

    make_part(opdiff, "1/2")
    assert not is_redone() and not is_redone("--threads", "1")
    tensor = "step1/rank{}/dump_tensor_data/Torch.mul.0.forward.output.0.pt"
    os.utime(Path("target", tensor.format(0)), (0, 0))
    assert not is_redone()
    shutil.copyfile(Path("golden", tensor.format(0)), Path("golden", tensor.format(1)))
    assert is_redone()
    part.write_bytes(part.read_bytes()[:-1])
    assert is_redone() and is_redone("--exact") and is_redone("--data-mapping", "names.yaml")
    Path("names.yaml").write_text("a: c\n")
    assert is_redone("--data-mapping", "names.yaml") and not is_redone("--data-mapping", "names.yaml")
    assert os.listdir("parts") == [part.name]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_is_still_read(opdiff, version):
    merged = merge(opdiff, ROOT / f"tests/data/parts/format-{version}.opdiff")
    assert (merged.verdict, merged.counts["compared"], len(merged.rows)) == ("different", 18, 18)
    first = merged.findings[0]
    assert (first["op"], first["step"], first["rank"], first["pattern"]) == (
        'Module.a,"b.Scale.forward.0',
        0,
        1,
        "scale",
    )
    assert first["error"] == pytest.approx(2) and merged.says('Module.a,"b.Scale.forward.0', "rank 2")
    assert first["module"] == 'a,"b'


def test_each_enumerator_of_a_saved_enum_has_a_number():
    """The compiler cannot list an enum's enumerators, and a part with one that has no number reads as damaged."""
    headers = re.sub("//.*", "", "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.h")))
    saved = (ROOT / "src/parts/saved.cc").read_text(encoding="utf-8")
    lists = re.findall(r"^OPDIFF_ENUMERATORS\((\w+),(.*?)\);", saved, re.M | re.S)
    assert lists
    for enum, numbered in lists:
        (declared,) = re.findall(rf"^enum class {enum} [^{{;]*{{(.*?)}}", headers, re.M | re.S)
        assert set(re.findall(r"\w+", numbered)) == set(re.findall(r"\bk\w+", declared)), enum


def on_nodes(opdiff, monkeypatch, nodes, *options):
    """Each node is the ranks of its target and those of its golden."""
    home = Path.cwd()
    for index, (target, golden) in enumerate(nodes):
        (home / f"node{index}").mkdir()
        monkeypatch.chdir(home / f"node{index}")
        write_ranks("target", target, (0, 1), faulty=(1, 5))
        write_ranks("golden", golden, (0, 1))
        make_part(opdiff, f"{index}/{len(nodes)}", "--node-local", *options, folder=home / "parts")
    monkeypatch.chdir(home)
    return merge(opdiff, "parts")


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ([((1, 5), (1, 5)), ((0, 2), (0, 2))], []),
        ([((0,), range(4)), ((1, 2), range(4))], []),
        ([((0, 1), (0, 1)), ((2, 5), (2, 5))], ["--ranks", "1,9"]),
    ],
    ids=["both local", "a shared golden with one more rank", "some ranks"],
)
def test_dumps_on_each_nodes_disk(opdiff, monkeypatch, nodes, options):
    merged = on_nodes(opdiff, monkeypatch, nodes, *options)
    write_ranks("target", {rank for target, _ in nodes for rank in target}, (0, 1), faulty=(1, 5))
    write_ranks("golden", {rank for _, golden in nodes for rank in golden}, (0, 1))
    whole = opdiff.compare("target", "golden", *options)
    assert merged.verdict == whole.verdict != "identical" and outputs("merged") == outputs(whole.folder)


def test_a_rank_whose_sides_are_on_different_nodes(opdiff, monkeypatch):
    merged = on_nodes(opdiff, monkeypatch, [((0, 1), (0,)), ((2,), (1, 2))])
    assert merged.verdict == "incomplete" and merged.says("no part measured (step 0, rank 1) and (step 1, rank 1)")


def test_a_rank_on_two_nodes(opdiff, monkeypatch):
    merged = on_nodes(opdiff, monkeypatch, [((0, 1), (0, 1)), ((1, 2), (1, 2))])
    assert (merged.verdict, merged.counts["compared"]) == ("incomplete", 36)
    assert merged.says("part-1-of-2.opdiff: measured (step 0, rank 1)", "again")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("target golden -o parts --part 4/4", "parts count from 0, as ranks do, so the last is 3/4"),
        ("target golden -o parts --part 3", "is not I/N"),
        ("target golden -o parts --part 0/0", "is not I/N"),
        ("target golden -o parts --part /4", "is not I/N"),
        ("target golden --part 0/4", "--part requires --output"),
        ("target golden --node-local", "--node-local requires --part"),
        ("target golden --ray-tasks 2", "--ray-tasks requires --ray"),
        ("target golden -o parts --part 0/4 --ray", "excludes"),
        ("target/step0/rank0 golden -o parts --part 0/1 --node-local", "holds no folders named rank<number>"),
        ("a.onnx a.onnx -o parts --part 0/2", "--part has no use"),
        ("--ray a.onnx a.onnx", "--ray has no use"),
        ("merge target", "target: holds no part"),
        ("merge target/step0/rank0/dump.json", "is not a part"),
        ("merge absent", "absent"),
        ("merge parts --exact", "--exact"),
    ],
)
def test_mistakes_on_the_command_line(opdiff, words, phrase):
    write_job(ranks=1, steps=1)
    Path("a.onnx").write_bytes(b"\x08\x08:\x00")
    outcome = opdiff.run(*words.split())
    assert outcome.status == 2 and outcome.says(phrase) and not Path("parts").exists(), outcome.text


def test_a_node_that_lost_its_dump_leaves_no_earlier_part(opdiff):
    for side in "target", "golden":
        write_ranks(side, (0, 1), (0,))
    make_part(opdiff, "0/1", "--node-local")
    shutil.rmtree("target")
    again = opdiff.run("target", "golden", "--part", "0/1", "--node-local", "-o", "parts")
    assert again.status == 2 and again.says("no such file", "part-0-of-1.opdiff.old")
    assert opdiff.run("merge", "parts").says("holds no part")
