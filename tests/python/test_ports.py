"""Two implementations of one model. tests/accuracy/ports.py has the cases from real libraries."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import opdiff

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import engine

IDS = torch.randint(1, 50, (12,), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def llama(seed=0, **sizes):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 50, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 4} | sizes
    config = transformers.LlamaConfig(hidden_size=32, intermediate_size=48, initializer_range=0.15, **sizes)
    config.eos_token_id = None
    model = transformers.LlamaForCausalLM(config).eval()
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.uniform_(0.7, 1.3)
    return model


def port_of(model, dtype=torch.float32):
    return engine.Engine(copy.deepcopy(model), has_bug=False).to(dtype)


def serve(port, chunks=(12,), ids=IDS, steps=False):
    with opdiff.record(port, "target", overwrite=True) as recording:
        for positions in torch.arange(len(ids)).split(chunks):
            port(ids[positions], positions=positions)
            if steps:
                recording.step()
    return "target"


def one_pass(model, ids=IDS, folder="golden", **options):
    with opdiff.record(model, folder, overwrite=True, **options):
        model(ids[None], use_cache=False)
    return folder


def only_finding(result):
    assert len(result.findings) == 1, result
    return result.findings[0]


def scale_output(module, factor):
    forward = module.forward
    module.forward = lambda *inputs: forward(*inputs) * factor


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("chunks", "steps"), [((12,), False), ((9, 1, 1, 1), False), ((9, 1, 1, 1), True)])
def test_a_sound_port_passes(dtype, chunks, steps):
    result = opdiff.compare(serve(port_of(llama(), dtype), chunks, steps=steps), one_pass(llama()))
    assert result, result


@pytest.mark.parametrize("length", [1, 4, 8, 32])
def test_a_length_may_equal_another_axis(length):
    ids = IDS.repeat(3)[:length]
    port = port_of(llama(), torch.bfloat16)
    assert opdiff.compare(serve(port, length, ids), one_pass(llama(), ids)).verdict == "rounding"
    port = port_of(llama(), torch.bfloat16)
    port.blocks[1].attn.wo.weight *= 1.2
    assert only_finding(opdiff.compare(serve(port, length, ids), "golden"))["module"] == "blocks.1.attn.wo"


@pytest.mark.parametrize("path", ["embed", "blocks.0.attn.wqkv", "blocks.1.w13", "blocks.2.w2", "norm", "head"])
def test_a_fault_below_the_rounding_that_has_built_up_is_named(path):
    port = port_of(llama(), torch.bfloat16)
    port.get_submodule(path).weight *= 1.03
    assert only_finding(opdiff.compare(serve(port), one_pass(llama())))["module"] == path


def test_a_finding_speaks_of_both_sides():
    port = port_of(llama())
    port.blocks[1].attn.wqkv.weight[40:48] *= 1.5
    finding = only_finding(opdiff.compare(serve(port), one_pass(llama())))
    assert finding["cause"] == "weight"
    assert (
        finding["port"]["view"]
        == "columns 32-63 of blocks.1.attn.wqkv are the golden's model.layers.1.self_attn.k_proj"
    )
    assert finding["port"]["heads"] == [1]
    assert "engine.py" in finding["port"]["line"]
    assert "modeling_llama.py" in finding["port"]["golden_line"]


def test_the_first_wrong_token_is_named():
    port = port_of(llama())
    with opdiff.record(port, "target") as recording:
        for positions in torch.arange(12).split([9, 1, 1, 1]):
            if positions[0] == 10:
                port.blocks[2].attn.cache.pop()
            port(IDS[positions], positions=positions)
            recording.step()
    finding = only_finding(opdiff.compare("target", one_pass(llama())))
    assert (finding["module"], finding["port"]["text"], finding["port"]["position"]) == ("blocks.2.attn", 0, 10)


def test_unrelated_models_do_not_pass():
    assert opdiff.compare(serve(port_of(llama(seed=1))), one_pass(llama())).verdict == "incomplete"


def test_other_tokens_are_a_finding_and_fewer_a_gap():
    other = IDS.clone()
    other[5] = 0
    finding = only_finding(opdiff.compare(serve(port_of(llama()), ids=other), one_pass(llama())))
    assert finding["cause"] == "input_data"
    assert f"token 5 of text 0 is 0, against {IDS[5]}" in finding["explanation"]
    result = opdiff.compare(serve(port_of(llama()), 8, IDS[:8]), "golden")
    assert result.verdict == "incomplete"
    assert "4 tokens that the target lacks" in result.gaps[0]


class Ending(nn.Module):
    def __init__(self, port, end):
        super().__init__()
        self.port, self.end = port, end

    def forward(self, tokens, positions):
        return self.end(self.port(tokens, positions))


@pytest.mark.parametrize(
    ("end", "verdict"),
    [
        (lambda logits: functional.pad(logits, (0, 14), value=7.0), "rounding"),
        (lambda logits: logits[-1:], "rounding"),
        (lambda logits: {"scores": logits}, "rounding"),
        (lambda logits: (logits / 9).tanh() * 9, "different"),
        (lambda logits: logits.flip(-1), "different"),
        (lambda logits: logits.roll(1, 0), "different"),
        (lambda logits: logits.view(12, 2, 25).mT.flatten(1), "different"),
        (lambda logits: logits[:, :25], "incomplete"),
        (lambda logits: logits[:, :-1], "incomplete"),
        (lambda logits: (logits, logits.exp()), "incomplete"),
    ],
)
def test_every_result_is_compared_in_its_plain_order(end, verdict):
    result = opdiff.compare(serve(Ending(port_of(llama()), end)), one_pass(llama()))
    assert result.verdict in (("identical", "rounding") if verdict == "rounding" else (verdict,)), result


class Heads(nn.Module):
    """A reference, or with `fused` a port of it. `end` makes the results of its two heads."""

    def __init__(self, end, fused):
        super().__init__()
        torch.manual_seed(0)
        self.end, self.fused, self.calls = end, fused, 0
        table, first, second = nn.Embedding(50, 16), nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)
        if fused:
            self.table, self.both = table, nn.Linear(16, 32, bias=False)
            self.both.weight.copy_(torch.cat([first.weight, second.weight]))
        else:
            self.embed, self.first, self.second = table, first, second

    def forward(self, input_ids):
        self.calls += 1
        if self.fused:
            return self.end(*self.both(self.table(input_ids)).chunk(2, -1), self.calls)
        return self.end(self.first(self.embed(input_ids)), self.second(self.embed(input_ids)), self.calls)


def image(x):
    return x.reshape(1, 12, 4, 4)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda a, b, call: (a, b), lambda a, b, call: (b, a)),
        (lambda a, b, call: {"x": a, "y": b}, lambda a, b, call: {"y": a, "x": b}),
        (lambda a, b, call: {"x": a, "cached": b.tanh()}, lambda a, b, call: {"x": a, "cached": b.sin() + 1}),
        (lambda a, b, call: a * b, lambda a, b, call: a * b if call == 1 else None),
        (lambda a, b, call: a * b, lambda a, b, call: a * b if call == 1 else a + b),
        (lambda a, b, call: image(a * b), lambda a, b, call: image(a * b).mT.contiguous()),
        (lambda a, b, call: a * b, lambda a, b, call: (a.bfloat16().abs(), a * b * 1.002)[1]),
    ],
    ids=["places", "names", "named-like-a-cache", "lost-later", "wrong-later", "axes", "unread-narrow-tensor"],
)
def test_a_wrong_result_never_passes(right, wrong):
    for folder, end in ("golden", right), ("sound", right), ("target", wrong):
        model = Heads(end, fused=folder != "golden")
        with opdiff.record(model, folder):
            model(IDS[None])
            model(IDS.flip(0)[None])
    assert opdiff.compare("sound", "golden")
    assert not opdiff.compare("target", "golden")


def test_gradients_are_a_gap():
    port = port_of(llama())
    with torch.enable_grad(), opdiff.record(port, "target"):
        port(IDS, torch.arange(12)).sum().backward()
    assert "has gradients" in opdiff.compare("target", one_pass(llama())).gaps[0]


def generate(model, folder, ids, **options):
    with opdiff.record(model, folder, overwrite=True):
        return model.generate(ids, max_new_tokens=4, do_sample=False, pad_token_id=0, **options)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_padded_generation_against_each_text_in_one_pass(cache):
    model, mask = llama(), torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    options = {"attention_mask": mask, "cache_implementation": cache, "disable_compile": True}
    texts = generate(model, "target", IDS.view(2, 6) * mask, **options)
    with opdiff.record(model, "golden"):
        model(texts[1:], use_cache=False)
        model(texts[:1, 2:], use_cache=False)
    assert opdiff.compare("target", "golden").verdict == "rounding"


def test_generations_part_at_a_near_tie_or_for_another_reason():
    model = llama()
    best = model(IDS[None]).logits[0, -1].argmax()
    twin = (best + 1) % 50
    port = copy.deepcopy(model)
    model.lm_head.weight[twin] = model.lm_head.weight[best] * (1 - 1e-6)
    port.lm_head.weight[twin] = model.lm_head.weight[best] * (1 + 1e-6)
    assert generate(port, "target", IDS[None])[0, 12] == twin
    result = opdiff.compare("target", one_pass(model, torch.cat([IDS, best[None], IDS[:3]])))
    assert result.verdict in ("identical", "rounding")
    assert "token 12 of text 0" in result.warnings[0]
    assert "near tie" in result.warnings[0]
    result = opdiff.compare("target", one_pass(model, torch.cat([IDS, (best[None] + 2) % 50, IDS[:3]])))
    assert result.verdict == "incomplete"
    assert "no near tie" in result.gaps[0]


def test_the_pairs_can_be_given_back_and_corrected():
    port = port_of(llama(), torch.bfloat16)
    opdiff.compare(serve(port), one_pass(llama())).save("out")
    assert "target_columns: 32 + 32x1" in Path("out/pairs.yaml").read_text()
    assert opdiff.compare("target", "golden", pairs="out/pairs.yaml").verdict == "rounding"
    line = "pairs:\n- {{target: Functional.linear.0.forward.output.0, target_columns: {}, golden: {}}}\n"
    Path("own.yaml").write_text(line.format("0 + 32x1", "Functional.linear.1.forward.output.0"))
    assert only_finding(opdiff.compare("target", "golden", pairs="own.yaml"))["module"] == "blocks.0.attn.wqkv"
    for columns, name, words in (
        ("0 + 32x1", "k", "makes no tensor k"),
        ("90 + 32x1", "Functional.linear.1.forward.output.0", "columns"),
    ):
        Path("own.yaml").write_text(line.format(columns, name))
        with pytest.raises(opdiff.Error, match=f"own.yaml:2: .*{words}"):
            opdiff.compare("target", "golden", pairs="own.yaml")


@pytest.mark.parametrize(
    "text", ["", "pairs: 3", "pairs:\n- a", "pairs:\n- {target: a}", "pairs:\n- {targte: a, golden: b}"]
)
def test_a_wrong_file_of_pairs_gets_one_message(text):
    Path("own.yaml").write_text(text)
    with pytest.raises(opdiff.Error, match=r"^own.yaml"):
        opdiff.compare(serve(port_of(llama())), one_pass(llama()), pairs="own.yaml")


def test_a_given_file_of_pairs_is_not_replaced(command):
    command(serve(port_of(llama())), one_pass(llama()), "-o", "out")
    Path("out/pairs.yaml").write_text("pairs:\n")
    command("target", "golden", "--pairs", "out/pairs.yaml", "-o", "out")
    assert Path("out/pairs.yaml").read_text() == "pairs:\n"


def test_the_golden_may_be_a_model_or_its_folder(command, monkeypatch):
    monkeypatch.setenv("OPDIFF_PYTHON", sys.executable)
    model, port = llama(), port_of(llama(), torch.bfloat16)
    model.save_pretrained("folder")
    assert opdiff.compare(serve(port, (9, 1, 1, 1), steps=True), model).verdict == "rounding"
    port = port_of(model)
    scale_output(port.blocks[1].norm2, 1.01)
    assert only_finding(opdiff.compare(serve(port), model))["module"] == "blocks.1.norm2"
    done = command("target", "folder", "-o", "out")
    assert done.returncode == 1, done.stderr
    assert json.loads(Path("out/summary.json").read_text())["findings"][0]["module"] == "blocks.1.norm2"


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("wrong", [None, 1])
def test_sparse_taps_pair_with_a_recording(with_ids, wrong):
    model = llama()
    other = copy.deepcopy(model)
    if wrong is not None:
        other.model.layers[wrong].mlp.down_proj.weight *= 1.01
    output = other(IDS[None], output_hidden_states=True)
    with opdiff.record(None, "target"):
        if with_ids:
            opdiff.tap("tokens", IDS.numpy())
        for state in output.hidden_states:
            opdiff.tap("x", state[0].numpy())
        opdiff.tap("scores", output.logits[0].numpy())
    result = opdiff.compare("target", one_pass(model))
    assert [finding["op"] for finding in result.findings] == ([] if wrong is None else ["x.2.debug"])
    assert not result.gaps


def convolutions():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 12, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 5)).eval()


@pytest.mark.parametrize("wrong", [False, True])
def test_channels_may_come_last_and_samples_in_another_order(wrong):
    model, images = convolutions(), torch.randn(3, 3, 6, 7)
    with opdiff.record(model, "golden"):
        model(images)
    if wrong:
        model[2].weight.copy_(model[2].weight.mT.clone())
    with opdiff.record(None, "target"):
        x = images.flip(0)
        for index, layer in enumerate([nn.Identity(), *model]):
            x = layer(x)
            opdiff.tap(f"after{index}", x.movedim(1, -1).contiguous())
    result = opdiff.compare("target", "golden")
    assert [finding["op"] for finding in result.findings] == (["after3.0.debug"] if wrong else [])
    assert not result.gaps


def export(model, *inputs, **options):
    torch.onnx.export(model, inputs, "model.onnx", dynamo=False, input_names=["x"], output_names=["y"], **options)
    return "model.onnx"


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_model_against_a_recording_a_model_and_saved_outputs():
    model, images = convolutions(), torch.randn(2, 3, 6, 7)
    with opdiff.record(model, "golden"):
        np.savez("outputs.npz", y=model(images).numpy())
    np.save("x.npy", images.numpy())
    sides = ("golden", {}), (model, {}), ("outputs.npz", {"input_data": "x.npy"})
    export(model, images)
    assert all(opdiff.compare("model.onnx", golden, **options) for golden, options in sides)
    assert opdiff.compare("golden", "model.onnx")
    wrong = copy.deepcopy(model)
    wrong[2].bias += 0.01
    export(wrong, images)
    blamed = [only_finding(opdiff.compare("model.onnx", golden, **options))["op"] for golden, options in sides]
    assert blamed == ["/2/Conv", "/2/Conv", "y"]
    export(model, images[:1])
    with pytest.raises(opdiff.Error, match="record with the shape that it was exported for"):
        opdiff.compare("model.onnx", "golden")


def test_a_layout_that_other_layers_lack_is_blamed_where_no_call_was_recorded():
    model = llama(num_key_value_heads=2)
    golden = one_pass(model, operators=False)
    keys = model.model.layers[1].self_attn.k_proj.weight
    keys.copy_(keys.view(2, 4, 2, 32).transpose(1, 2).reshape(16, 32))
    with opdiff.record(model, "target", operators=False):
        model(IDS.expand(2, -1), use_cache=False)
    finding = only_finding(opdiff.compare("target", golden))
    assert "layers.1.self_attn.k_proj" in finding["op"] and finding["pattern"] == "permutation"
