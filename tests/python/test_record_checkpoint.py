"""A recording that leaves its weights in a checkpoint."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from recordings import TOKENS, Net, contents, records
from safetensors.torch import load_file, save_file, save_model
from transformers import LlamaConfig, LlamaForCausalLM

import opdiff

FILE = Path("weights/model.safetensors")
WEIGHT = "layers.0.up.weight"


def saved(dtype=torch.float32):
    model = Net().to(dtype)
    FILE.parent.mkdir(exist_ok=True)
    save_model(model, FILE)
    return model


def record(model, root, steps=1, **options):
    with torch.no_grad(), opdiff.record(model, root, **options) as recording:
        for _ in range(steps):
            model(TOKENS)
            recording.step()


def up_weight(root, step=0):
    return records(root, step)["Module.layers.0.up.Linear.forward.0"]["parameters"]["weight"]


@pytest.mark.parametrize("path", [FILE, FILE.parent])
@pytest.mark.parametrize(
    ("stored", "loaded"),
    [(torch.float32, torch.float32), (torch.bfloat16, torch.float32), (torch.float16, torch.float64)],
)
def test_it_holds_what_a_whole_recording_does(path, stored, loaded):
    model = saved(stored).to(loaded)
    record(model, "whole", 2)
    record(model, "small", 2, checkpoint=path)
    assert up_weight("small", 1)["key"] == WEIGHT and "file" not in up_weight("small", 1)
    assert opdiff.compare("small", "whole").verdict == "identical"
    assert opdiff.compare("small/step1", "whole/step1").verdict == "identical"


def test_a_golden_in_lockstep_gets_its_weights():
    record(saved(torch.bfloat16), "run", checkpoint=FILE)
    assert opdiff.compare("run", Net()).verdict == "rounding"


def test_a_checkpoint_in_shards_under_other_names():
    model = Net()
    Path("shards").mkdir()
    for number, weight in enumerate(model.parameters()):
        save_file({"w": weight.detach().flatten()}, f"shards/{number}.safetensors")
    record(model, "small", checkpoint="shards")
    record(model, "whole")
    assert "checkpoint" in up_weight("small") and opdiff.compare("small", "whole").verdict == "identical"


def test_a_weight_that_differs_from_the_checkpoint_is_stored():
    model = saved()
    record(model, "golden", checkpoint=FILE)
    model.layers[0].up.weight.data[-1, -1] += 1
    record(model, "target", checkpoint=FILE)
    assert "file" in up_weight("target") and opdiff.compare("target", "golden").verdict == "different"


def test_a_weight_that_the_golden_has_lost_is_named_beside_the_finding():
    model = saved()
    record(model, "golden", checkpoint=FILE)
    model.layers[0].up.weight.data[-1, -1] += 1
    save_model(model, FILE)
    record(model, "target", checkpoint=FILE)
    assert "Functional.linear.0.forward.input.1 before it could not be compared" in repr(
        opdiff.compare("target", "golden")
    )


def test_a_recording_behind_a_link_finds_it_by_either_path():
    Path("scratch/disk").mkdir(parents=True)
    Path("link").symlink_to("scratch/disk")
    record(saved(), "link/run", checkpoint=FILE)
    assert opdiff.compare("link/run", "scratch/disk/run").verdict == "identical"


def test_many_steps_read_each_weight_a_few_times():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    model = torch.nn.Linear(1024, 1024)
    save_model(model, "model.safetensors")
    with torch.no_grad(), opdiff.record(model, "run", checkpoint="model.safetensors") as recording:
        for _ in range(20):
            model(torch.ones(1, 1024))
            recording.step()
    before = bytes_read()
    opdiff.assert_close("run", "run", threads=1)
    assert bytes_read() - before < 8 * Path("model.safetensors").stat().st_size


def rewrite(change):
    weights = {key: weight.clone() for key, weight in load_file(FILE).items()}
    change(weights)
    save_file(weights, FILE)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (lambda: FILE.parent.rename("elsewhere"), "is missing"),
        (lambda: FILE.write_bytes(FILE.read_bytes()[:-8]), "is damaged"),
        (lambda: FILE.write_bytes(b""), "is damaged"),
        (lambda: rewrite(lambda weights: weights[WEIGHT][-1, -1:].add_(1e-6)), f"has changed in {WEIGHT}"),
        (lambda: rewrite(lambda weights: weights.pop(WEIGHT)), f"has changed in {WEIGHT}"),
        (lambda: rewrite(lambda weights: weights.update({WEIGHT: torch.ones(3)})), f"has changed in {WEIGHT}"),
        (lambda: rewrite(lambda weights: weights.update({WEIGHT: weights[WEIGHT].half()})), "has changed"),
    ],
)
def test_without_its_checkpoint_it_cannot_pass(mishap, words):
    model = saved()
    record(model, "whole")
    for root in "one", "other":
        record(model, root, checkpoint=FILE)
    mishap()
    result = opdiff.compare("one", "whole")
    assert result.verdict == "incomplete" and words in result.gaps[0] and str(FILE) in result.gaps[0]
    assert not opdiff.compare("one", "other") and not opdiff.compare("whole", "one")
    assert not opdiff.compare("one", model)


def test_an_index_cannot_name_any_other_kind_of_file():
    record(saved(), "run", checkpoint=FILE)
    shutil.copy(FILE, "weights/model.bin")
    index = Path("run/step0/rank0/recording.json")
    text = index.read_text()
    for name in "model.bin", "../weights/model.safetensors":
        index.write_text(text.replace('"model.safetensors"', json.dumps(name)))
        assert opdiff.compare("run", "run").verdict == "incomplete"


def test_a_checkpoint_of_another_model_is_told():
    save_file({"w": torch.randn(16, 16)}, "other.safetensors")
    with pytest.warns(RuntimeWarning, match="holds none of the weights"):
        record(Net(), "run", checkpoint="other.safetensors")
    Path("other.safetensors").unlink()
    assert opdiff.compare("run", "run").verdict == "identical"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"checkpoint": "missing.safetensors"}, opdiff.Error, "missing.safetensors"),
        ({"checkpoint": "model.pt"}, opdiff.Error, "give a .safetensors file"),
        ({"checkpoint": "run"}, opdiff.Error, "give a .safetensors file"),
        ({"checkpoint": True}, TypeError, "str or a Path"),
        ({"checkpoint": FILE, "tensors": False}, ValueError, "leave it out"),
    ],
)
def test_a_wrong_checkpoint_deletes_nothing(options, error, words):
    record(saved(), "run")
    before = contents(".")
    with pytest.raises(error, match=words):
        record(Net(), "run", overwrite=True, **options)
    assert contents(".") == before


def test_a_small_golden_moves_with_its_repository():
    """It follows the recipe of docs/recording.md."""

    def record_small(repository, name):
        options = {"operators": False, "call_sites": False}
        options |= {"include": ["self_attn", "mlp", "lm_head"], "ignore": ["*_proj", "act_fn"]}
        with torch.no_grad(), opdiff.record(model, f"{repository}/{name}", checkpoint=f"{repository}/model", **options):
            model(TOKENS[:1, :4], use_cache=False, logits_to_keep=1)

    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=4096, hidden_size=128, intermediate_size=256, num_hidden_layers=2)
    model = LlamaForCausalLM(config).eval()
    model.save_pretrained("download")
    Path("repository").mkdir()
    Path("repository/model").symlink_to(Path("download").absolute())
    record_small("repository", "golden")
    files = contents("repository/golden").values()
    assert sum(map(len, files)) < Path("download/model.safetensors").stat().st_size / 50
    assert not any(bytes(Path.cwd()) in file for file in files)
    assert '"/' not in Path("repository/golden/step0/rank0/recording.json").read_text()

    shutil.copytree("repository/golden", "some/clone/golden")
    shutil.rmtree("repository")
    Path("download").rename("some/clone/model")
    record_small("some/clone", "target")
    assert opdiff.compare("some/clone/target", "some/clone/golden").verdict == "identical"
    model.model.layers[1].mlp.act_fn = torch.nn.GELU()
    record_small("some/clone", "wrong")
    assert opdiff.compare("some/clone/wrong", "some/clone/golden").findings[0]["module"] == "model.layers.1.mlp"


def test_the_hash_is_that_of_the_xxhash_library():
    """Stored recordings depend on it."""
    model = torch.nn.Embedding.from_pretrained(torch.arange(100_000.0).reshape(100, 1000))
    save_model(model, "model.safetensors")
    record(model, "run", checkpoint="model.safetensors")
    weight = records("run")["Module.Embedding.forward.0"]["parameters"]["weight"]
    assert weight["hash"] == "fe494c76cd9a4021b59e46aafa1d244b"
    assert opdiff.compare("run", "run").verdict == "identical"
