"""Which rows pair under -fm, -dm, -cm, -am and -lm."""

from pathlib import Path

import numpy as np
import pytest
from dumps import Op, call, frame, module, noise, three_ops, write_dump, write_pair

X, Y, Z = (noise(4, 8, seed=seed) * np.float32(3**seed) for seed in range(3))


def partners(table):
    assert table.status == 0, table.text
    return {row["NPU Name"]: row["Bench Name"] for row in table.rows if row["NPU Name"] != "N/A"}


def paired_ops(table):
    """By the first output of each."""
    pairs = partners(table).items()
    return {a.removesuffix(".output.0"): b.removesuffix(".output.0") for a, b in pairs if a.endswith(".output.0")}


def mapped(opdiff, flag, text, *options):
    Path("map.yaml").write_text(text, encoding="utf-8")
    return opdiff.msprobe("target", "golden", flag, "map.yaml", *options)


def write_ported(target_ops, golden_ops, **options):
    write_dump("target", target_ops, "statistics", framework="mindspore", **options)
    write_dump("golden", golden_ops, "statistics", **options)


def cell(path, inputs=(X,), outputs=(Y,), **fields):
    return module(path, inputs, outputs, family="Cell", **fields)


@pytest.mark.parametrize("task", ["statistics", "md5", "tensor"])
def test_fuzzy_leaves_out_the_extra_call_and_keeps_every_row(opdiff, task):
    write_pair(
        [call("Torch.mul", [Z], [Z]), call("Torch.mul", [X], [Y], number=1), call("Torch.abs", [Y], [Y])],
        [call("Torch.mul", [X], [Y])],
        task,
    )
    table = opdiff.msprobe("target", "golden", "-fm")
    assert paired_ops(table) == {
        "Torch.mul.0.forward": "N/A",
        "Torch.mul.1.forward": "Torch.mul.0.forward",
        "Torch.abs.0.forward": "N/A",
    }
    assert all((row["Result"] == "pass") == (row["Bench Name"] != "N/A") for row in table.rows)


def test_fuzzy_drops_a_modules_number_and_keeps_its_class(opdiff):
    write_pair(
        [module("a.ReLU", [X], [Y]), module("b.Linear", [X], [Y], number=1)],
        [module("a.Linear", [X], [Y]), module("b.Linear", [X], [Y])],
    )
    assert paired_ops(opdiff.msprobe("target", "golden", "-fm")) == {
        "Module.a.ReLU.forward.0": "N/A",
        "Module.b.Linear.forward.1": "Module.b.Linear.forward.0",
    }


def test_fuzzy_keeps_in_step_through_a_long_run(opdiff):
    ops = [call("Torch.add", [X * np.float32(1.5 ** (i % 37))], [Y], number=i) for i in range(1200)]
    write_pair(ops, [call("Torch.add", op.inputs, [Y], number=i) for i, op in enumerate(ops[:300] + ops[305:])], "md5")
    pairs = paired_ops(opdiff.msprobe("target", "golden", "-fm"))
    assert [name for name, partner in pairs.items() if partner == "N/A"] == [op.name for op in ops[300:305]]


@pytest.mark.parametrize(("flag", "text"), [("-cm", "a: a"), ("-dm", "{}"), ("-am", "[]"), ("-lm", "{}")])
def test_a_mapping_does_not_cross_backward_calls(opdiff, flag, text):
    ops = [module("a.A", [X], [value], number=n, phase="backward") for n, value in ((1, Y), (0, Z))]
    write_pair(ops, ops)
    assert paired_ops(mapped(opdiff, flag, text)) == {op.name: op.name for op in ops}


def test_data_mapping_crosses_operators_and_reuses_a_row(opdiff):
    write_pair(three_ops(), three_ops())
    names = ["Torch.mul.0.forward.input.0", "Torch.relu.0.forward.output.0"]
    table = mapped(opdiff, "-dm", f"{names[0]}: {names[1]}\nTorch.tanh.0.forward.output.0: N/A\n")
    assert [table.row(name)["Bench Name"] for name in names] == [names[1]] * 2
    assert (table.row(names[0])["Result"], table.stderr) == ("pass", "")
    golden_only = [row["Bench Name"] for row in table.rows if row["NPU Name"] == "N/A"]
    assert golden_only == [names[0], "Torch.tanh.0.forward.output.0"]


@pytest.mark.parametrize("suffix", ["", ".0"])
def test_data_mapping_takes_the_row_names_of_version_1(opdiff, suffix):
    write_pair([call("Torch.sum", [X], [Y], kwargs={"axis": 1})], [call("Torch.sum", [X], [Y], kwargs={"dim": 1})])
    row = "Torch.sum.0.forward.input."
    assert partners(mapped(opdiff, "-dm", f"{row}axis{suffix}: {row}dim{suffix}"))[row + "axis"] == row + "dim"


def test_cell_mapping_replaces_a_whole_name_or_else_parts_in_turn(opdiff):
    write_ported(
        [cell("mlp.act.SiLU"), cell("mlp.up.Dense"), cell("norm.Norm"), call("Functional.norm", [X], [Y])],
        [module(path, [X], [Y]) for path in ("ffn.gate.GELU", "ffn.up.Linear", "ln.Norm")]
        + [call("Functional.norm", [X], [Y])],
    )
    table = mapped(opdiff, "-cm", "mlp.: ffn.\nDense: Linear\nmlp.act.SiLU: ffn.gate.GELU\nnorm: ln\n")
    assert list(paired_ops(table).values()) == [
        "Module.ffn.gate.GELU.forward.0",
        "Module.ffn.up.Linear.forward.0",
        "Module.ln.Norm.forward.0",
        "Functional.norm.0.forward",
    ]
    assert table.stderr == ""


def test_built_in_names_and_dtypes(opdiff):
    apis = {
        "Mint.add": "Torch.add",
        "MintFunctional.relu": "Functional.relu",
        "Functional.dense": "Functional.linear",
        "Functional.abs": "Torch.abs",
        "Functional.zeros_like": "Torch.zeros_like",
        "Functional.cos": "Functional.cos",
    }
    write_ported(
        [call(api, [X], [Y]) for api in apis] + [cell("a.A")],
        [call(api, [X], [Y]) for api in apis.values()] + [module("a.A", [X], [Y])],
    )
    table = opdiff.msprobe("target", "golden", "-am", "-cm")
    assert list(paired_ops(table).values()) == [f"{api}.0.forward" for api in apis.values()] + ["Module.a.A.forward.0"]
    assert {row["Result"] for row in table.rows} == {"pass"}


@pytest.mark.parametrize("outputs", ["output", "outputs"])
def test_api_mapping_pairs_only_the_listed_values(opdiff, outputs):
    write_ported([call("Functional.f", [X, Y], [Z, X], kwargs={"axis": 1})], [call("Torch.g", [Y, X, 1], [X, Z])])
    lists = f"ms_args: [0, 1, axis], pt_args: [1, 0, 2], ms_{outputs}: [0], pt_{outputs}: [1]"
    table = mapped(opdiff, "-am", f"- {{ms_api: Functional.f, pt_api: Torch.g, {lists}}}")
    slots = [name.removeprefix("Torch.g.0.forward.") for name in partners(table).values()]
    assert slots == ["input.1", "input.0", "input.2", "output.1", "N/A"]


@pytest.mark.parametrize("grouped_stacks", [True, False])
def test_layer_mapping_goes_by_scope_and_writes_a_data_mapping(opdiff, grouped_stacks):
    wrapper = frame("/msprobe/wrap.py", 1, "return ApiTemplate(name)(*args)", "api_function")
    helper = frame("/site-packages/mindspore/ops/utils.py", 2, "i + n", "format_index")
    model = frame("/net.py", 3, "x + y", "construct")
    attention, golden_attention = "Cell.net.attn.Attention.forward.0", "Module.model.attn.core.Flash.forward.0"
    write_ported(
        [
            call("Tensor.add", [Z], [Z], parent=attention, stack=[wrapper, helper, model]),
            call("Tensor.add", [X], [Y], number=1, parent=attention, stack=[wrapper, model]),
            call("Functional.flash", [X], [Y], parent=attention),
            cell("net.attn.Attention"),
            call("Functional.flash", [Y], [X], phase="backward"),
        ],
        [
            call("Tensor.add", [X], [Y], number=7, parent="Module.model.attn.Attn.forward.0", stack=[model]),
            call("NPU.fused", [X], [Y], parent=golden_attention),
            module("model.attn.Attn", [X], [Y]),
            call("NPU.fused", [Y], [X], phase="backward"),
        ],
        grouped_stacks=grouped_stacks,
    )
    table = mapped(opdiff, "-lm", "TopLayer:\n  net: model\nAttention:\n  flash: core.fused (a note)\n")
    assert list(paired_ops(table).values()) == [
        "N/A",
        "Tensor.add.7.forward",
        "NPU.fused.0.forward",
        "Module.model.attn.Attn.forward.0",
        "NPU.fused.0.backward",
    ]
    (written,) = table.folder.glob("data_mapping_*.yaml")
    again = opdiff.msprobe("target", "golden", "-dm", written)
    assert (partners(again), again.stderr) == (partners(table), "")


def test_layer_mapping_numbers_the_layers_of_a_pipeline_stage_from_zero(opdiff):
    def stage(first):
        layers = [module(f"enc.layers.{first + i}.Layer", [X], [Y]) for i in range(2)]
        return [*layers, module("enc.ParallelTransformer", [X], [Y])]

    write_pair(stage(9), stage(0))
    assert list(paired_ops(opdiff.msprobe("target", "golden", "-lm")).values()) == [op.name for op in stage(0)]


@pytest.mark.parametrize("name", ["模型 #1: a", "long" * 1200])
def test_any_name_survives_the_written_data_mapping(opdiff, name):
    gradient = Op(f"Module.{name}.A.parameters_grad.0", outputs={"weight": [X]})
    write_pair([module(f"{name}.A", [X], [Y]), gradient], [module(f"{name}.B", [X], [Y]), gradient], "statistics")
    table = opdiff.msprobe("target", "golden", "-lm")
    again = opdiff.msprobe("target", "golden", "-dm", *table.folder.glob("data_mapping_*.yaml"))
    assert partners(again) == partners(table) and "N/A" not in partners(again).values()


def test_layer_mapping_without_modules_says_that_it_pairs_by_name(opdiff):
    write_pair(three_ops(), three_ops())
    table = opdiff.msprobe("target", "golden", "-lm")
    assert table.says("construct.json", "pairs by name") and all(a == b for a, b in partners(table).items())


def test_mixed_graph_and_pynative_folders(opdiff):
    for side in ("target", "golden"):
        for mode in ("graph", "pynative"):
            write_dump(f"{side}/{mode}", three_ops(), "statistics", step=2, framework="mindspore")
    table = opdiff.msprobe()
    assert [str(path.parent.relative_to(table.folder)) for path in table.tables] == ["graph/step2", "pynative/step2"]
    assert table.status == 0 and opdiff.compare().says("target/graph or target/pynative")
    Path("golden/graph").rename("elsewhere")
    table = opdiff.msprobe()
    assert (table.status, len(table.tables)) == (1, 1) and table.says("golden/graph", "no such")
    assert opdiff.compare("target/pynative", "golden").verdict == "identical"


def test_a_layer_mapping_leaves_swapped_operands_paired(opdiff):
    def model(path, *operands):
        layer = module(f"{path}.Mlp", [a], [a * b])
        return [call("Torch.mul", operands, [a * b], parent=layer.name), layer]

    a, b = noise(4, 8), 5 * noise(4, 8, seed=1)
    write_pair(model("mlp", a, b), model("ffn", b, a))
    Path("layers.yaml").write_text("TopLayer:\n  mlp: ffn\n")
    assert opdiff.compare("target", "golden", "--layer-mapping", "layers.yaml").verdict == "identical"
