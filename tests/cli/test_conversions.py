"""A checkpoint against its original, with other names, layouts and number formats."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from tensor_files import save

from bench.checkpoint_files import Llama, gptq, rounded, with_parts

MODEL = Llama()
WEIGHTS = dict(MODEL.weights())
EMBEDDING = "model.embed_tokens.weight"
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def golden(opdiff):
    return MODEL.save("golden", WEIGHTS.items())


def for_llama_cpp():
    return MODEL.for_llama_cpp(WEIGHTS.items())


def to_gguf(weights=WEIGHTS, kind="Q4_K", model=MODEL):
    return model.save_gguf("target.gguf", model.for_llama_cpp(weights.items()), kind)


def to_gptq(weights=WEIGHTS, change=lambda *parts: parts, bits=4, **config):
    def parts_of(name, matrix):
        return gptq(*(change(*rounded(matrix, bits)) if name == UP else rounded(matrix, bits)), bits)

    return MODEL.save("target", with_parts(weights.items(), parts_of), **config)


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
    weights = for_llama_cpp() if permutes else zip(dict(for_llama_cpp()), WEIGHTS.values(), strict=True)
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


@pytest.mark.parametrize("key", ["rope_theta", "num_key_value_heads"])
def test_a_setting_that_is_lost_falls_back_to_the_default(opdiff, key):
    config = MODEL.save("target", WEIGHTS.items()) / "config.json"
    config.write_text(json.dumps({name: value for name, value in dataclasses.asdict(MODEL).items() if name != key}))
    assert opdiff.compare().blamed == [f"config.{key}"]


@pytest.mark.parametrize(
    ("key", "own", "other", "status"),
    [
        ("scale_attn_weights", False, True, 1),
        ("feed_forward_proj", "relu", "gated-gelu", 1),
        ("tie_word_embeddings", False, True, 1),
        ("hidden_act", "swish", "silu", 0),
        ("attention_dropout", 0.1, 0.0, 0),
        ("transformers_version", "5.0", "4.0", 0),
    ],
)
def test_only_settings_that_change_results_count(opdiff, key, own, other, status):
    MODEL.save("target", WEIGHTS.items(), **{key: own}), MODEL.save("golden", WEIGHTS.items(), **{key: other})
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (status, [f"config.{key}"] * status)


@pytest.mark.parametrize("wrong", [{}, {"bits": 8}, {"group_size": 64}, {"sym": True}, {"quant_method": "awq"}])
def test_the_configuration_says_how_the_codes_are_packed(opdiff, wrong):
    stated = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False}
    outcome = opdiff.compare(to_gptq(quantization_config=stated | wrong))
    assert (outcome.status != 0) == bool(wrong) and outcome.says(*wrong), outcome.text


@pytest.mark.parametrize("bits", [3, 4])
def test_a_row_without_a_scale_is_found(opdiff, bits):
    outcome = opdiff.compare(to_gptq(change=lambda c, scales, z: (c, with_row(scales, 0 * scales[0]), z), bits=bits))
    assert outcome.blamed == [UP]


@pytest.mark.parametrize("fault", [None, lambda values: values / 100, lambda values: with_row(values, 0 * values[0])])
def test_a_quantized_golden_excuses_only_its_own_noise(opdiff, fault):
    golden = Path(to_gguf(kind="Q4_0")).rename("golden.gguf")
    outcome = opdiff.compare(to_gguf(WEIGHTS | ({UP: fault(WEIGHTS[UP])} if fault else {}), "Q8_0"), golden)
    assert (outcome.status, outcome.blamed) == ((1, ["blk.1.ffn_up.weight"]) if fault else (0, []))


def test_rounding_down_is_not_calibration(opdiff):
    def floored(_, matrix):
        _, scales, zeros = rounded(matrix)
        codes = np.floor(matrix / scales.repeat(128, 1)) + zeros.repeat(128, 1)
        return gptq(codes.clip(0, 15).astype(np.uint8), scales, zeros)

    assert len(opdiff.compare(MODEL.save("target", with_parts(WEIGHTS.items(), floored))).blamed) == 21


def with_feedback(_, matrix):
    """GPTQ's method: later columns make up for each column's error, on inputs that are correlated and uneven."""
    random, size = np.random.default_rng(0), matrix.shape[1]
    inputs = random.standard_normal((1024, 24)) @ random.standard_normal((24, size)) / 5
    inputs = (inputs + 0.3 * random.standard_normal((1024, size))) * np.exp(random.standard_normal(size) / 2)
    hessian = inputs.T @ inputs
    upper = np.linalg.cholesky(np.linalg.inv(hessian + hessian.diagonal().mean() / 100 * np.eye(size))).T
    left, (codes, scales, zeros) = matrix.astype(np.float64), rounded(matrix)
    for column in range(size):
        scale, zero = scales[:, column // 128].astype(np.float64), zeros[:, column // 128].astype(np.float64)
        codes[:, column] = (np.rint(left[:, column] / scale) + zero).clip(0, 15)
        error = left[:, column] - (codes[:, column] - zero) * scale
        left[:, column:] -= np.outer(error / upper[column, column], upper[column, column:])
    return gptq(codes, scales, zeros)


@pytest.mark.parametrize("fault", [None, "other-layer", "scaled", "one-row", "shifted"])
def test_calibration_passes_but_hides_no_wrong_weight(opdiff, fault):
    weights = WEIGHTS | ({UP: FAULTS[fault](WEIGHTS[UP])} if fault else {})
    outcome = opdiff.compare(MODEL.save("target", with_parts(weights.items(), with_feedback)))
    assert (outcome.status, outcome.blamed) == ((1, [UP]) if fault else (0, []))


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_an_importance_matrix_may_move_the_scales_of_some_blocks(opdiff, fault):
    random = np.random.default_rng(0)
    factors = np.where(random.random((512, 8)) < 0.01, random.uniform(0.55, 1.45, (512, 8)), 1).astype(np.float32)
    weights = WEIGHTS | {UP: (FAULTS[fault](WEIGHTS[UP]) if fault else WEIGHTS[UP]) * factors.repeat(32, 1)}
    outcome = opdiff.compare(MODEL.save_gguf("target.gguf", MODEL.for_llama_cpp(weights.items()), "Q4_0", "imatrix"))
    assert (outcome.status, outcome.blamed) == ((1, ["blk.1.ffn_up.weight"]) if fault else (0, []))
    assert opdiff.compare(to_gguf(weights, "Q4_0")).status == 1


@pytest.mark.parametrize("factor", [0.5, 1.3])
def test_an_importance_matrix_does_not_move_all_scales_of_a_row_far(opdiff, factor):
    weights = MODEL.for_llama_cpp((WEIGHTS | {UP: with_row(WEIGHTS[UP], factor * WEIGHTS[UP][77])}).items())
    assert opdiff.compare(MODEL.save_gguf("target.gguf", weights, "Q4_0", "imatrix")).blamed == ["blk.1.ffn_up.weight"]


def test_one_outlier_does_not_make_a_wrong_row_negligible(opdiff):
    spiky = WEIGHTS[UP].copy()
    spiky[3, 3] = 100
    golden = MODEL.save("spiky", (WEIGHTS | {UP: spiky}).items())
    assert opdiff.compare(to_gguf(WEIGHTS | {UP: spiky}, "Q8_0"), golden).verdict == "rounding"
    assert opdiff.compare(to_gguf(WEIGHTS | {UP: with_row(spiky, spiky[78])}, "Q8_0"), golden).status == 1


def test_a_gguf_file_whose_header_was_never_written_is_named(opdiff):
    Path("target.gguf").write_bytes(bytes(4096))
    outcome = opdiff.compare("target.gguf")
    assert outcome.status == 2 and outcome.says("target.gguf: does not start as a GGUF file does")


def test_only_another_format_can_do_without_the_scales_of_activations(opdiff):
    def int8(_, matrix):
        scale = np.abs(matrix).max(1, keepdims=True) / 127
        return {"weight": np.rint(matrix / scale).astype(np.int8), "weight_scale": scale, "input_scale": scale[0]}

    weights = dict(with_parts(WEIGHTS.items(), int8))
    assert opdiff.compare(MODEL.save("whole", weights.items())).verdict == "rounding"
    del weights[UP.replace("weight", "input_scale")]
    assert opdiff.compare(MODEL.save("target", weights.items()), "whole").verdict == "incomplete"


@pytest.mark.parametrize("forgotten", ["h/1/wo/", "/wo/"])
def test_a_square_matrix_is_held_to_the_layout_of_the_others(opdiff, forgotten):
    outcome = opdiff.compare(to_engine(transposes=lambda name: forgotten not in name))
    assert outcome.blamed == [name for layer in range(3) if forgotten in (name := f"h/{layer}/wo/kernel")]


def exchanged(first, second, weights=WEIGHTS):
    other = {first: second, second: first}
    return {name: weights[re.sub(f"{first}|{second}", lambda word: other[word[0]], name)] for name in weights}


@pytest.mark.parametrize(
    "words", [("gate", "up"), ("k_proj", "v_proj"), ("q_proj", "o_proj"), ("input_layer", "post_attention_layer")]
)
def test_weights_that_are_exchanged_in_every_layer_show_in_their_names(opdiff, words):
    outcome = opdiff.compare(to_gguf(exchanged(*words)))
    assert len(outcome.blamed) == 6, outcome.text


def test_a_head_and_an_embedding_that_are_exchanged_show_in_their_names(opdiff):
    untied = WEIGHTS | {"lm_head.weight": dict(MODEL.weights(seed=1))["model.embed_tokens.weight"]}
    golden = MODEL.save("untied", untied.items())
    assert opdiff.compare(to_gguf(untied), golden).verdict == "rounding"
    outcome = opdiff.compare(to_gguf(exchanged("lm_head", "model.embed_tokens", untied)), golden)
    assert sorted(outcome.blamed) == ["output.weight", "token_embd.weight"]


def test_a_fused_weight_has_the_order_that_its_name_spells(opdiff):
    assert opdiff.compare(to_engine(exchanged("k_proj", "v_proj"))).blamed == [f"h/{n}/wqkv/kernel" for n in range(3)]


def test_gguf_has_a_row_for_each_output(opdiff):
    turned = ((name, values.T.copy() if "ffn_down" in name else values) for name, values in for_llama_cpp())
    outcome = opdiff.compare(MODEL.save_gguf("target.gguf", turned))
    assert outcome.blamed == [f"blk.{layer}.ffn_down.weight" for layer in range(3)]


def test_gguf_counts_its_layers_from_zero(opdiff):
    moved = ((re.sub(r"\d", lambda digit: str(int(digit[0]) + 1), name), values) for name, values in for_llama_cpp())
    assert opdiff.compare(MODEL.save_gguf("target.gguf", moved)).status == 1


@pytest.mark.parametrize("permutes", [True, False])
def test_mapped_weights_have_the_layout_of_gguf_too(opdiff, permutes):
    names = dict(zip(dict(for_llama_cpp()), WEIGHTS, strict=True))
    Path("names.yaml").write_text("".join(f"{own}: {other}\n" for own, other in names.items()))
    weights = for_llama_cpp() if permutes else zip(names, WEIGHTS.values(), strict=True)
    outcome = opdiff.compare(MODEL.save_gguf("target.gguf", weights), "golden", "--data-mapping", "names.yaml")
    assert (outcome.status, len(outcome.blamed)) == ((0, 0) if permutes else (1, 6)), outcome.text


@pytest.mark.parametrize(("stated", "status"), [(384, 0), (320, 1)])
def test_a_vocabulary_may_be_padded_under_its_own_name_if_the_configuration_says_so(opdiff, stated, status):
    padded = WEIGHTS | {EMBEDDING: np.pad(WEIGHTS[EMBEDDING], ((0, 64), (0, 0)))}
    assert opdiff.compare(MODEL.save("target", padded.items(), vocab_size=stated)).status == status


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
