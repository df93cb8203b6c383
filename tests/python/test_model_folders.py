"""A folder of transformers as the golden."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from recordings import TOKENS
from test_lockstep import decoder, scale

import opdiff


@pytest.fixture(autouse=True)
def model_and_run(own_folder, monkeypatch):
    monkeypatch.setenv("OPDIFF_PYTHON", sys.executable)
    decoder(2).save_pretrained("model")
    target = decoder(2).bfloat16()
    scale(target.model.layers[1].mlp.up_proj, 1.05)
    with torch.no_grad(), opdiff.record(target, "run"):
        target(TOKENS)


def test_the_command_loads_the_model(command):
    done = command("run", "model", "-o", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert done.returncode == 1 and "layers.1.mlp.up_proj" in done.stdout, done
    assert [finding["module"] for finding in summary["findings"]] == ["model.layers.1.mlp.up_proj"]
    assert summary["findings"] == opdiff.compare("run", "model").findings


@pytest.mark.parametrize("kind", ["llama", "unheard_of"])
def test_no_code_of_the_folder_runs(kind):
    config = json.loads(Path("model/config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model", "AutoModelForCausalLM": "own.Model"}
    Path("model/config.json").write_text(json.dumps(config | {"model_type": kind, "auto_map": classes}))
    Path("model/own.py").write_text("open('ran', 'w').close()")
    if kind == "llama":
        assert opdiff.compare("run", "model").verdict == "different"
    else:
        with pytest.raises(opdiff.Error, match="model: transformers cannot load it"):
            opdiff.compare("run", "model")
    assert not Path("ran").exists()


def test_a_folder_without_all_weights_is_refused():
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(opdiff.Error, match=r"model: lacks the weight model\.layers\.2"):
        opdiff.compare("run", "model")


def test_msprobes_settings_do_not_make_a_dump_a_model():
    shutil.copytree("run", "golden")
    Path("golden/config.json").write_text('{"task": "tensor"}')
    assert opdiff.compare("run", "golden").verdict == "identical"
