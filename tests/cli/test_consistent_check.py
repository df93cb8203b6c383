"""msprobe's `compare --consistent_check`: a trainer's modules against an inference engine's."""

import numpy as np
import pytest
from dumps import module, noise, write_pair
from tensor_files import tensor

X = noise(3, 8)
WIDTHS = {"q_proj": 8, "k_proj": 4, "v_proj": 4}
WEIGHTS = {name: noise(rows, 8, seed=i + 1) for i, (name, rows) in enumerate(WIDTHS.items())}
FUSED = np.concatenate(list(WEIGHTS.values()))
FSDP = "_fsdp_wrapped_module.model.layers.0._fsdp_wrapped_module"
QKV = "Module.model.layers.0.self_attn.qkv_proj.QKVParallelLinear.forward.0"


def trained(path, weight, x=X, number=0):
    return module(
        f"{path}.Linear", [x[None]], [tensor((x @ weight.T)[None], True)], parameters={"weight": weight}, number=number
    )


def trainer(order=WIDTHS, **options):
    return [trained(f"{FSDP}.self_attn.{name}", WEIGHTS[name], **options) for name in order]


def engine(weight=FUSED, path="model.layers.0.self_attn.qkv_proj.QKVParallelLinear"):
    return [module(path, [X], [X @ weight.T], parameters={"weight": weight})]


def check(opdiff, target, golden, backend="fsdp", task="tensor", *options):
    write_pair(target, golden, task)
    return opdiff.msprobe("target", "golden", "--consistent_check", "--backend", backend, *options)


def results(table):
    return [row["Result"] for row in table.rows]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("order", [list(WIDTHS), ["v_proj", "q_proj", "k_proj"]])
def test_three_projections_are_one_row_against_the_fused_one(opdiff, order, task):
    table = check(opdiff, trainer(order), engine(), task=task)
    assert results(table) == ["pass"] * 3
    row = table.rows[2]
    assert row["NPU Name"] == ";  ".join(f"Module.{FSDP}.self_attn.{name}.Linear.forward.0.output.0" for name in WIDTHS)
    assert (row["Bench Name"], row["NPU Tensor Shape"]) == (f"{QKV}.output.0", "[1, 3, 8];[1, 3, 4];[1, 3, 4]")
    assert (row["NPU Requires_grad"], row["Requires_grad Consistent"]) == ("True", "False")
    assert float(row["NPU max"]) == pytest.approx((X @ FUSED.T).max())
    means = [(X @ weight.T).mean() for weight in WEIGHTS.values()]
    assert [float(mean) for mean in row["NPU mean"].split(";")] == pytest.approx(means, abs=1e-6)


def test_a_wrong_part_shows_in_the_fused_row(opdiff):
    (wrong,) = engine()
    wrong.outputs[0][:, 8:] *= 1.25
    assert results(check(opdiff, trainer(), [wrong])) == ["pass", "pass", "error"]


def test_a_missing_part_is_an_error(opdiff):
    assert results(check(opdiff, trainer(["q_proj", "k_proj"]), engine()))[1:] == ["error", "error"]


def test_parts_that_do_not_join_stay_rows_of_their_own(opdiff):
    table = check(opdiff, [*trainer(["q_proj", "k_proj"]), *trainer(["v_proj"], x=X[:2])], engine())
    assert [row["Bench Name"] for row in table.rows[3:]] == ["N/A"] * 6 and "pass" not in results(table)[1:]


def test_a_part_with_another_input_is_mentioned(opdiff):
    table = check(opdiff, [*trainer(["q_proj", "k_proj"]), *trainer(["v_proj"], x=X + 1)], engine())
    assert table.says("v_proj", "has another input than")


def test_an_engine_that_does_not_fuse_pairs_part_with_part(opdiff):
    golden = [
        op for name, weight in WEIGHTS.items() for op in engine(weight, f"model.layers.0.self_attn.{name}.Linear")
    ]
    assert results(check(opdiff, trainer(), golden)) == ["pass"] * 9


def test_recomputed_calls_are_not_counted_but_shown(opdiff):
    def embedding(path, number):
        return module(f"{path}.embed_tokens.Embedding", [np.arange(3)], [X], number=number)

    backward = module("_fsdp_wrapped_module.model.Qwen2Model", [X], [], phase="backward")
    target = [backward, *trainer(x=X + 1), embedding("_fsdp_wrapped_module.model", 4), *trainer(number=1)]
    table = check(opdiff, target, [embedding("model", 0), *engine()])
    assert results(table) == ["warning"] * 10 + ["pass"] * 5
    assert all("only NPU has this row" in row["Err_message"] for row in table.rows[:10])


@pytest.mark.parametrize(("factor", "result"), [(1, "pass"), (1.25, "error")])
def test_megatron_has_other_names_and_an_axis_for_its_heads(opdiff, factor, result):
    layer = "0.module.module.decoder.layers.2.self_attention"
    target = [
        module(f"{layer}.linear_qkv.ColumnParallelLinear", [X[:, None]], [(X @ FUSED.T)[:, None]]),
        module(f"{layer}.core_attention.Attention", [X.reshape(3, 1, 2, 4)], [X[:, None] * np.float32(factor)]),
    ]
    golden = [
        module("model.layers.2.self_attn.qkv_proj.QKVParallelLinear", [X], [X @ FUSED.T]),
        module("model.layers.2.self_attn.attn.Attention", [X], [X]),
        module("model.layers.3.self_attn.attn.Attention", [X], []),
    ]
    table = check(opdiff, target, golden, "megatron")
    assert results(table) == ["pass", "pass", "pass", result, "warning"]
    assert (table.rows[2]["NPU Tensor Shape"], table.rows[2]["Cosine"]) == ("[3, 1, 2, 4]", "1.0")


def test_a_lost_file_of_one_part_is_not_passed(opdiff):
    target, _ = write_pair(trainer(), engine())
    next(target.glob("*/*k_proj*output.0.pt")).unlink()
    table = opdiff.msprobe("target", "golden", "--consistent_check", "--backend", "fsdp")
    assert results(table)[2] == "error" and "k_proj" in table.rows[2]["Err_message"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--consistent_check"], "give --backend fsdp or --backend megatron"),
        (["--consistent_check", "--backend", "vllm"], "vllm is none"),
        (["--consistent_check", "--backend", "fsdp", "-fm"], "cannot go with --consistent_check"),
    ],
)
def test_mistaken_flags_are_refused(opdiff, flags, words):
    write_pair(trainer(), engine())
    table = opdiff.msprobe("target", "golden", *flags)
    assert table.status != 0 and table.says(words) and not table.tables


def test_a_backend_alone_has_no_effect(opdiff):
    write_pair(engine(), engine())
    assert opdiff.msprobe("target", "golden", "--backend", "fsdp").says("--backend has no effect")


@pytest.mark.parametrize(
    ("own", "other", "pairs"),
    [
        ("model.visual.norm", "model.norm", False),
        ("model.visual.norm", "visual.norm", True),
        ("base_model.model.model.norm", "language_model.model.norm", True),
        ("0.module.module.embedding.word_embeddings", "model.embed_tokens", True),
    ],
)
def test_modules_outside_the_layers_pair_by_their_place_in_the_model(opdiff, own, other, pairs):
    table = check(opdiff, [module(f"{own}.Norm", [X], [X])], [module(f"{other}.Norm", [X], [X])], "megatron")
    assert set(results(table)) == {"pass" if pairs else "warning"}
