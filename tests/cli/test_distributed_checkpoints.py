"""PyTorch's distributed checkpoints and rank files of DTensors, which tests/data/checkpoints/make_torch.py wrote."""

import io
import pickle
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tensor_files import bfloat16, pt_bytes, save, tensor

DATA = Path(__file__).parents[1] / "data/checkpoints"
VERSIONS = ["torch-2.6", "torch-2.16"]
RANK = "target/model_world_size_4_rank_{}.pt"


def counting(first, *shape):
    return np.arange(first, first + np.prod(shape), dtype=np.float32).reshape(shape)


WHOLE = {
    "mlp.up.weight": counting(0, 8, 3),
    "mlp.down.weight": counting(100, 3, 8),
    "uneven.weight": bfloat16(counting(10, 5, 2)),
    "hybrid.weight": counting(300, 2, 5),
    "norm.weight": counting(400, 3),
    "buffer": counting(500, 2),
}
TRAINER = {"trainer": {"step": 7, "name": "run"}}
SMALL = {"w.weight": counting(0, 4, 4), "buffer": counting(500, 2), "step": 7}


def copy(name, to="target", version=VERSIONS[-1]):
    return shutil.copytree(DATA / version / name, Path(to), dirs_exist_ok=True)


def against(opdiff, values=WHOLE | TRAINER, *options):
    return opdiff.compare("target", save("golden.pt", values), *options)


def against_its_copy(opdiff, *options):
    """A fault that both sides share leaves no difference by which it could be found."""
    shutil.copytree("target", "golden", dirs_exist_ok=True)
    return opdiff.compare("target", "golden", *options)


def replace(path, old, new):
    content = Path(path).read_bytes()
    assert old in content
    Path(path).write_bytes(content.replace(old, new))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["dcp", "ranks"])
def test_the_files_of_all_ranks_give_the_whole_tensors(opdiff, version, name):
    copy(name, version=version)
    outcome = against(opdiff)
    assert (outcome.verdict, outcome.summary["warnings"], len(outcome.rows)) == ("identical", [], len(WHOLE) + 1)
    assert opdiff.run("show", "target").says("uneven.weight", "bfloat16", "[5, 2]")
    folder = opdiff.convert("target").folder
    arrays = {path.stem: np.load(path) for path in folder.rglob("*.npy")}
    assert arrays.keys() == WHOLE.keys()
    assert all(np.array_equal(arrays[key], tensor(value).values) for key, value in WHOLE.items())


@pytest.mark.parametrize("name", ["dcp", "ranks"])
def test_a_wrong_chunk_and_a_wrong_step_are_found(opdiff, name):
    copy(name)
    rows = WHOLE["mlp.up.weight"][[0, 1, 4, 5, 2, 3, 6, 7]]
    assert against(opdiff, WHOLE | TRAINER | {"mlp.up.weight": rows}).blamed == ["mlp.up.weight"]
    assert against(opdiff, WHOLE | {"trainer": {"step": 8, "name": "run"}}).blamed == ["trainer.step"]


@pytest.mark.parametrize("name", ["dcp-safetensors", "dcp-by-rank"])
def test_variants_are_read(opdiff, name):
    copy(name)
    assert against(opdiff, SMALL).verdict == "identical"


def test_compressed_chunks_are_refused_by_name(opdiff):
    outcome = opdiff.run("show", copy("dcp-zstd"))
    assert outcome.status == 2 and outcome.says("target/.metadata", "stream.zstd", "save it without extensions")


def test_parts_for_the_hub_are_read_only_once_consolidated(opdiff):
    copy("hub")
    assert against(opdiff, {"w.weight": SMALL["w.weight"]}).verdict == "identical"
    outcome = opdiff.run("target/sharded", "target/sharded")
    assert outcome.status == 2 and outcome.says("shard-00001-model", "consolidate_safetensors_files")


@pytest.mark.parametrize("name", [".metadata", "__0_0.distcp"])
def test_one_file_does_not_pass_for_the_checkpoint(opdiff, name):
    path = copy("dcp") / name
    outcome = opdiff.run(path, shutil.copy(path, "."))
    assert outcome.status == 2 and outcome.says(name, "distributed checkpoint", "give its folder")


def test_a_copy_without_hidden_files_is_told_so(opdiff):
    (copy("dcp") / ".metadata").unlink()
    outcome = opdiff.run("show", "target")
    assert outcome.status == 2 and outcome.says("hidden file .metadata") and not outcome.says("check the path")


def test_a_checkpoint_in_a_subfolder_is_compared_under_its_name(opdiff):
    copy("dcp", "target/optimizer_0")
    save("target/model.safetensors", {"a.weight": counting(0, 2)})
    outcome = against_its_copy(opdiff)
    assert outcome.verdict == "identical" and outcome.row("optimizer_0.buffer")


def test_files_of_an_earlier_save_get_a_warning(opdiff):
    shutil.copy(copy("dcp") / "__0_0.distcp", "target/__4_0.distcp")
    outcome = against(opdiff)
    assert outcome.verdict == "identical" and outcome.says("__4_0.distcp")


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize(
    ("name", "file"),
    [("dcp", "target/__{}_0.distcp"), ("dcp-by-rank", "target/__{}.metadata"), ("ranks", RANK)],
)
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_lost_rank_never_passes(opdiff, name, file, rank, damage):
    copy(name)
    path = Path(file.format(rank))
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes()[:-30])
    outcome = against_its_copy(opdiff)
    assert outcome.status == 2 and opdiff.convert("target").status == 2
    assert outcome.says(path, "truncated") if damage == "cut" else outcome.says("is missing", "files of all ranks")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_mesh_tells_of_a_last_rank_that_no_name_does(opdiff, version):
    copy("ranks", version=version)
    for rank in range(3):
        Path(RANK.format(rank)).rename(f"target/rank{rank}.pt")
    Path(RANK.format(3)).unlink()
    outcome = against_its_copy(opdiff)
    assert outcome.status == 2 and outcome.says("rank 3 is missing")


def test_a_rank_that_is_a_copy_of_another_leaves_holes(opdiff):
    copy("ranks")
    shutil.copy(RANK.format(0), RANK.format(1))
    outcome = against_its_copy(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says("mlp.down.weight has a hole", "[0, 4]")
    assert opdiff.run("show", "target").says("has a hole", "3 tensors cannot be read")


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("ranks", RANK.format(3), "norm.weight", 402),
        ("ranks", RANK.format(2), "hybrid.weight", 307),
        ("ranks", RANK.format(1), "buffer", 501),
        ("dcp-by-rank", "target/__2_0.distcp", "buffer", 501),
    ],
)
def test_replicas_that_differ_never_pass(opdiff, name, file, key, value):
    copy(name)
    replace(file, np.float32(value).tobytes(), np.nextafter(np.float32(value), np.float32(0)).tobytes())
    for outcome in against(opdiff, WHOLE | TRAINER if name == "ranks" else SMALL), against_its_copy(opdiff):
        assert outcome.verdict == "incomplete" and outcome.says(key, "replicas that differ", Path(file).name)
    assert against_its_copy(opdiff, "--ignore", key).verdict == "identical"


def test_one_rank_file_lists_its_tensors_and_asks_for_the_others(opdiff):
    copy("ranks")
    outcome = opdiff.compare(RANK.format(0), shutil.copy(RANK.format(0), "."))
    assert outcome.verdict == "incomplete" and outcome.says("one rank's share", "give a folder")
    assert outcome.row("mlp.up.weight")


@pytest.mark.parametrize("version", VERSIONS)
def test_sharded_tensors_partial_sums_and_numbers_of_each_rank(opdiff, version):
    copy("ranks-odd", version=version)
    losses = {f"rank{rank}.loss": rank / 2 for rank in range(4)}
    values = {"w.weight": SMALL["w.weight"], "sum": 4 * counting(0, 2)} | losses
    outcome = against(opdiff, values)
    assert outcome.verdict == "incomplete" and outcome.says("sum", "Partial", "full_tensor()")
    assert against(opdiff, values, "--ignore", "sum").verdict == "identical"


def test_a_folder_of_verl_has_a_model_an_optimizer_and_plain_files(opdiff):
    copy("ranks")
    for rank in range(4):
        shutil.copy(RANK.format(rank), f"target/optim_world_size_4_rank_{rank}.pt")
        save(f"target/extra_state_world_size_4_rank_{rank}.pt", {"rng": counting(rank, 2)})
    outcome = against_its_copy(opdiff)
    assert outcome.verdict == "identical"
    assert all(map(outcome.row, ["buffer", "optim.buffer", "extra_state_world_size_4_rank_3.rng"]))
    assert len(opdiff.run("show", "target", "--json").json["tensors"]) == len(WHOLE)


def test_another_wrapper_inside_a_dtensor_is_named(opdiff):
    copy("ranks")
    with zipfile.ZipFile(RANK.format(1)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"_rebuild_tensor_v2", b"_rebuild_tensor_v9"))
    Path(RANK.format(1)).write_bytes(buffer.getvalue())
    outcome = against_its_copy(opdiff)
    assert outcome.status == 2 and outcome.says("rank_1.pt", "save its full_tensor()")


class Index(SimpleNamespace):
    __hash__ = object.__hash__


def write_checkpoint(values, boxes, shape=None, **storage):
    """For what PyTorch refuses to save. A box is its offsets and sizes, and the reader asks for no class by name."""
    data, places, chunks = b"", {}, []
    for offsets, sizes in boxes:
        item = pt_bytes(
            np.ascontiguousarray(values[tuple(slice(o, o + s) for o, s in zip(offsets, sizes, strict=True))])
        )
        place = {"relative_path": "__0_0.distcp", "offset": len(data), "length": len(item)} | storage
        places[Index(fqn="w.weight", offset=offsets)] = SimpleNamespace(**place)
        chunks.append(SimpleNamespace(offsets=offsets, sizes=sizes))
        data += item
    entry = SimpleNamespace(properties=SimpleNamespace(dtype=np.float32), size=shape or values.shape, chunks=chunks)
    Path("target").mkdir()
    Path("target/__0_0.distcp").write_bytes(data)
    metadata = SimpleNamespace(state_dict_metadata={"w.weight": entry}, storage_data=places)
    Path("target/.metadata").write_bytes(pickle.dumps(metadata))


def random_boxes(random, offsets, sizes):
    axis = random.integers(len(sizes))
    if sizes[axis] == 1 or random.random() < 0.1:
        return [(tuple(offsets), tuple(sizes))]
    cut = int(random.integers(1, sizes[axis]))
    first, second, later = list(sizes), list(sizes), list(offsets)
    first[axis], second[axis], later[axis] = cut, sizes[axis] - cut, offsets[axis] + cut
    return random_boxes(random, later, second) + random_boxes(random, offsets, first)


@pytest.mark.parametrize("seed", range(8))
def test_any_straight_cuts_are_joined(opdiff, seed):
    values = counting(0, 7, 9, 5)
    write_checkpoint(values, random_boxes(np.random.default_rng(seed), [0, 0, 0], values.shape))
    assert against(opdiff, {"w.weight": values}).verdict == "identical"


def test_the_chunks_of_a_thousand_ranks_are_joined(opdiff):
    values = counting(0, 3, 1100)
    write_checkpoint(values, [((0, column), (3, 1)) for column in range(1100)])
    assert against(opdiff, {"w.weight": values}).verdict == "identical"


@pytest.mark.parametrize(
    ("boxes", "phrases"),
    [
        ([], ["has a hole", "[0, 0]"]),
        ([((0, 0), (3, 4))], ["has a hole", "[3, 0]"]),
        ([((0, 0), (2, 4)), ((2, 0), (2, 2))], ["has a hole", "[2, 2]"]),
        ([((0, 0), (3, 4)), ((2, 0), (2, 4))], ["overlap", "[2, 0]"]),
        ([((0, 0), (4, 4)), ((1, 1), (1, 1))], ["overlap", "[1, 1]"]),
        # The overlap is as large as the hole, so the volumes add up.
        ([((0, 0), (2, 3)), ((0, 2), (3, 2)), ((2, 0), (2, 2))], ["w.weight has"]),
        ([((0, 0), (2, 4)), ((2, 0), (3, 4))], ["is float32 [4, 4]", "a chunk of float32 [3, 4] at [2, 0]"]),
    ],
)
def test_chunks_that_do_not_tile_never_pass(opdiff, boxes, phrases):
    write_checkpoint(counting(0, 5, 4), boxes, (4, 4))
    for outcome in against(opdiff, {"w.weight": counting(0, 4, 4)}), against_its_copy(opdiff):
        assert outcome.verdict == "incomplete" and outcome.says("target", *phrases)


@pytest.mark.parametrize(
    ("storage", "phrase"),
    [
        ({"relative_path": "../golden.pt"}, "not in this folder"),
        ({"offset": 2**62}, "truncated"),
        ({"length": -1}, "truncated"),
        ({"offset": 1, "length": 100}, "no torch.save starts there"),
    ],
)
def test_the_places_that_metadata_claims_are_checked(opdiff, storage, phrase):
    write_checkpoint(counting(0, 4), [((0,), (4,))], **storage)
    outcome = against(opdiff, {"w.weight": counting(0, 4)})
    assert outcome.status == 2 and outcome.says("target/", phrase)


@pytest.mark.parametrize("version", VERSIONS)
def test_rank_files_that_have_exchanged_their_names_never_pass(opdiff, version):
    copy("ranks", version=version)
    for rank, other in (1, 2), (2, 1):
        shutil.copy(DATA / version / "ranks" / Path(RANK.format(other)).name, RANK.format(rank))
    outcome = against(opdiff)
    assert outcome.status == 2 and outcome.says("rank_1.pt has the parts of rank 2")


def trainer_state(weights, moments=("exp_avg", "exp_avg_sq")):
    state = {key: dict.fromkeys(moments, values / 7) for key, values in weights.items()}
    return {"state": state, "param_groups": [{"lr": 0.1, "params": list(weights)}]}


LAYERS = {f"model.layers.{n}.weight": counting(20 * n, 4, 4) for n in range(2)}


@pytest.mark.parametrize(
    ("weights", "verdict"),
    [
        (LAYERS, "identical"),
        (LAYERS | {"model.layers.1.weight": counting(3, 4, 4)}, "different"),
        (LAYERS | {"model.layers.2.weight": counting(3, 4, 4)}, "incomplete"),
    ],
)
def test_a_trainers_weights_are_compared_with_bare_ones(opdiff, weights, verdict):
    save("trainer.pt", {"model": weights, "optim": trainer_state(weights)})
    save("bare/model.safetensors", LAYERS)
    for sides in ("trainer.pt", "bare"), ("bare", "trainer.pt"):
        outcome = opdiff.compare(*sides)
        assert outcome.verdict == verdict and not outcome.says("Warnings"), outcome.text


@pytest.mark.parametrize("other", [{"model": LAYERS}, LAYERS | {"optim": trainer_state(LAYERS, ["exp_avg"])}])
def test_an_optimizer_is_missed_where_the_other_side_has_a_place_for_it(opdiff, other):
    golden = save("golden.pt", {"model": LAYERS, "optim": trainer_state(LAYERS)})
    assert opdiff.compare(save("target.pt", other), golden).verdict == "incomplete"
