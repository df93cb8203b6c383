"""A checkpoint against its original, with other names, layouts and number formats."""

import dataclasses
import re

import numpy as np
import pytest
from tensor_files import save

from bench.checkpoint_files import Llama, gptq, rounded, with_parts

MODEL = Llama()
WEIGHTS = dict(MODEL.weights())
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def golden(opdiff):
    return MODEL.save("golden", WEIGHTS.items())


def to_gguf(weights=WEIGHTS, kind="Q4_K", model=MODEL):
    return model.save_gguf("target.gguf", model.for_llama_cpp(weights.items()), kind)


def to_gptq(weights=WEIGHTS, change=lambda *parts: parts):
    def parts_of(name, matrix):
        return gptq(*(change(*rounded(matrix)) if name == UP else rounded(matrix)))

    return MODEL.save("target", with_parts(weights.items(), parts_of))


def to_engine(weights=WEIGHTS, transposes=lambda name: True):
    """Other names, one QKV for each layer, and matrices as [in, out]."""
    own = {"tok": weights["model.embed_tokens.weight"], "final/scale": weights["model.norm.weight"]}
    for layer in range(MODEL.num_hidden_layers):
        of = {name.split(".")[-2]: values for name, values in weights.items() if f".{layer}." in name}
        named = {"wqkv": np.concatenate([of["q_proj"], of["k_proj"], of["v_proj"]]), "wo": of["o_proj"]}
        named |= {"wa": of["gate_proj"], "wb": of["up_proj"], "wc": of["down_proj"]}
        named |= {"na": of["input_layernorm"], "nb": of["post_attention_layernorm"]}
        for name, values in named.items():
            key = f"h/{layer}/{name}/kernel"
            own[key] = np.ascontiguousarray(values.T if transposes(key) else values)
    return save("target.safetensors", own)


CONVERTERS = {
    "F16": lambda weights: to_gguf(weights, "F16"),
    "Q8_0": lambda weights: to_gguf(weights, "Q8_0"),
    "Q4_0": lambda weights: to_gguf(weights, "Q4_0"),
    "MXFP4": lambda weights: to_gguf(weights, "MXFP4"),
    "Q4_K": to_gguf,
    "gptq": to_gptq,
    "engine": to_engine,
}


def with_row(values, row):
    return np.concatenate([values[:77], row[None], values[78:]])


FAULTS = {
    "other-layer": lambda _: WEIGHTS[UP.replace("1", "2")],
    "sibling": lambda _: WEIGHTS[UP.replace("up", "gate")],
    "scaled": lambda values: values * 1.1,
    "noise": lambda values: values + 0.05 * WEIGHTS[UP.replace("up", "gate")],
    "one-row": lambda values: with_row(values, values[78]),
    "shifted": lambda values: np.roll(values, 1, 1),
}


@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_healthy_conversion_passes(opdiff, converter):
    outcome = opdiff.compare(CONVERTERS[converter](WEIGHTS))
    assert outcome.verdict in ("rounding", "identical") and not outcome.stderr, outcome.text


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("converter", CONVERTERS)
def test_one_wrong_weight_is_the_one_finding(opdiff, converter, fault):
    outcome = opdiff.compare(CONVERTERS[converter](WEIGHTS | {UP: FAULTS[fault](WEIGHTS[UP])}))
    assert len(outcome.blamed) == 1 and re.search(r"1.(ffn_up|mlp.up|wb)", outcome.blamed[0]), outcome.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda codes, scales, zeros: (codes, scales, zeros + 1), "wrong zero point: each is 1 too high"),
        (lambda codes, scales, zeros: (codes, 1 / scales, zeros), "inverted scale"),
        (lambda codes, scales, zeros: (codes[:, np.arange(256) ^ 1], scales, zeros), "swapped nibbles"),
        (lambda codes, scales, zeros: (codes, 2 * scales, zeros), "wrong scale"),
    ],
)
def test_a_mistake_of_packing_is_named(opdiff, change, words):
    outcome = opdiff.compare(to_gptq(change=change))
    assert outcome.blamed == [UP] and outcome.says(words)


def test_a_fault_in_every_weight_does_not_vouch_for_itself(opdiff):
    def shifted(_, matrix):
        codes, scales, zeros = rounded(matrix)
        return gptq(codes, scales, zeros + 1)

    assert len(opdiff.compare(MODEL.save("target", with_parts(WEIGHTS.items(), shifted))).blamed) == 21


@pytest.mark.parametrize(("architecture", "permutes"), [("llama", False), ("qwen2", True)])
def test_the_architecture_says_whether_q_and_k_are_permuted(opdiff, architecture, permutes):
    names = [name for name, _ in MODEL.for_llama_cpp(WEIGHTS.items())]
    weights = MODEL.for_llama_cpp(WEIGHTS.items()) if permutes else zip(names, WEIGHTS.values(), strict=True)
    outcome = opdiff.compare(dataclasses.replace(MODEL, model_type=architecture).save_gguf("target.gguf", weights))
    assert sorted(outcome.blamed) == [f"blk.{layer}.attn_{kind}.weight" for layer in range(3) for kind in "kq"]
    assert outcome.says("RoPE's permutation is one too many" if permutes else "RoPE's permutation is missing")


@pytest.mark.parametrize(("setting", "value"), [("rope_theta", 10000), ("rms_norm_eps", 1e-6)])
def test_another_setting_is_a_finding(opdiff, setting, value):
    outcome = opdiff.compare(to_gguf(model=dataclasses.replace(MODEL, **{setting: value})))
    assert outcome.blamed == ["config." + setting.removeprefix("rms_")]


def test_a_window_that_the_converter_dropped_is_a_finding(opdiff):
    golden = MODEL.save("windowed", WEIGHTS.items(), sliding_window=64, max_position_embeddings=512)
    assert opdiff.compare(to_gguf(), golden).blamed == ["config.sliding_window"]


@pytest.mark.parametrize("forgotten", ["h/1/wo/", "/wo/"])
def test_a_square_matrix_is_held_to_the_layout_of_the_others(opdiff, forgotten):
    outcome = opdiff.compare(to_engine(transposes=lambda name: forgotten not in name))
    assert outcome.blamed == [name for layer in range(3) if forgotten in (name := f"h/{layer}/wo/kernel")]


def test_gate_and_up_exchanged_in_every_layer_show_in_their_names(opdiff):
    other = {"gate": "up", "up": "gate"}
    crossed = {name: WEIGHTS[re.sub("gate|up", lambda word: other[word[0]], name)] for name in WEIGHTS}
    assert len(opdiff.compare(to_gguf(crossed)).blamed) == 6


def test_a_missing_weight_does_not_pass(opdiff):
    outcome = opdiff.compare(to_gguf({name: values for name, values in WEIGHTS.items() if name != UP}))
    assert outcome.verdict == "incomplete" and outcome.says(UP)


def test_another_model_of_the_same_sizes_does_not_pair(opdiff):
    assert opdiff.compare(to_gguf(dict(MODEL.weights(seed=1)))).status != 0


def test_the_costliest_weights_are_ranked(opdiff):
    spiky = WEIGHTS[UP] * np.where(np.arange(256) % 32 == 0, 8, 1).astype(np.float32)
    golden = MODEL.save("spiky", (WEIGHTS | {UP: spiky}).items())
    outcome = opdiff.compare(to_gguf(WEIGHTS | {UP: spiky}, "Q4_0"), golden)
    assert outcome.verdict == "rounding" and re.search(r"blk\S+", outcome.stdout)[0] == "blk.1.ffn_up.weight"


def test_scales_moved_between_weights_are_neither_blamed_nor_passed(opdiff):
    scales = np.exp(np.random.default_rng(0).uniform(-1, 1, 512)).astype(np.float32)
    down = UP.replace("up", "down")
    moved = {UP: WEIGHTS[UP] / scales[:, None], down: WEIGHTS[down] * scales}
    outcome = opdiff.compare(to_gptq(WEIGHTS | moved))
    assert (outcome.verdict, outcome.blamed) == ("incomplete", []) and outcome.says("AWQ")
    assert opdiff.compare(to_gptq(WEIGHTS | {down: moved[down]})).blamed == [down]


@pytest.mark.parametrize("flags", [[], ["--quantized", "int4"]])
def test_weights_that_were_quantized_and_saved_as_floats_show_their_grid(opdiff, flags):
    def on_grid(_, matrix):
        step = np.abs(matrix).max(1, keepdims=True) / 7
        return {"weight": np.rint(matrix / step) * step}

    weights = dict(with_parts(WEIGHTS.items(), on_grid))
    assert opdiff.compare(MODEL.save("target", weights.items()), "golden", *flags).verdict == "rounding"
    weights[UP] = weights[UP] * np.float32(1.2)
    assert opdiff.compare(MODEL.save("target", weights.items()), "golden", *flags).blamed == [UP]
