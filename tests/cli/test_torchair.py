"""TorchAir's dumps, for the main command and for `msprobe compare -m torchair`. All are synthetic."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import read_table
from kernel_dumps import TorchAir, one

FUSED = {"AddRelu": ["Add", "Relu"]}


def scaled(values):
    return 1.1 * values


@pytest.fixture(params=["fx", "ge"])
def golden(request):
    """Writes a model's golden, as FX nodes or as a build without fusion."""
    return lambda model: getattr(model, request.param)("golden")


@pytest.mark.parametrize("fused", [{}, FUSED, {"MatMul": ["MatMul", "Add"]}, {"Mul_1Relu_1": ["Relu_1", "Mul_1"]}])
@pytest.mark.parametrize("addresses", [True, False])
def test_healthy_build_passes(opdiff, golden, fused, addresses):
    model = TorchAir(blocks=2, tokens=(0, 1))
    outcome = opdiff.compare(model.ge(fused=fused, tiled=True, addresses=addresses), golden(model))
    assert outcome.verdict in ("identical", "rounding") and not outcome.summary["warnings"], outcome.text


@pytest.mark.parametrize(
    ("fault", "culprit", "cause"),
    [
        ("MatMul", "MatMul", "kernel"),
        ("Add", "AddRelu", "kernel"),
        ("Mul_1", "Mul_1", "kernel"),
        ("trans_TransData_0", "trans_TransData_0", "kernel"),
        ("w_1", "MatMul_1", "input_data"),
        ("b", "AddRelu", "input_data"),
    ],
)
@pytest.mark.parametrize("addresses", [True, False])
def test_fault_is_named(opdiff, golden, fault, culprit, cause, addresses):
    model = TorchAir(blocks=2)
    target = model.ge(fused=FUSED, tiled=True, faults={fault: scaled}, addresses=addresses)
    outcome = opdiff.compare(target, golden(model))
    assert [(finding["op"], finding["cause"]) for finding in outcome.findings] == [(culprit, cause)], outcome.text


def test_two_runs_of_one_build_get_the_edges_of_its_graph(opdiff):
    model = TorchAir(blocks=2)
    faults = {"Add": scaled, "w_1": scaled}
    target = model.ge(fused=FUSED, faults=faults, addresses=False)
    assert opdiff.compare(target, model.ge("golden", FUSED, addresses=False)).blamed == ["AddRelu", "MatMul_1"]


def test_each_graph_and_rank_has_its_own_steps(opdiff, golden):
    for rank in 0, 1:
        for model in TorchAir(rank=rank), TorchAir(blocks=2, graph=2, rank=rank, tokens=(0, 1)):
            model.ge(faults={"Relu_1": scaled} if rank == 1 else {})
            golden(model)
    assert opdiff.compare("ge", "golden", "--ranks", "0").status == 0
    outcome = opdiff.compare("ge", "golden")
    assert [(found["op"], found["step"], found["rank"]) for found in outcome.findings] == [("Relu_1", 1, 1)]
    tables = opdiff.msprobe("ge", "golden", "-m", "torchair").tables
    assert [(path.name.split("_")[3], len(read_table(path))) for path in tables] == [
        ("rank0", 11),
        ("rank0", 44),
        ("rank1", 11),
        ("rank1", 44),
    ]


def test_older_trees(opdiff):
    model = TorchAir(tokens=(0, 1))
    assert opdiff.compare(model.ge(older=True), model.fx(older=True)).verdict == "rounding"
    table = opdiff.msprobe("ge", "fx", "-m", "torchair")
    assert "rank" not in table.tables[0].name and {row["token_id"] for row in table.rows} == {"0", "1"}


def test_any_level_of_the_trees_may_be_given(opdiff):
    model = TorchAir()
    target, golden = one(model.ge(), "MatMul.*").parent, one(model.fx(), "mm-*.OUTPUT.*").parent
    for paths in (target, golden), (target.parent, golden.parent), (target.parents[4], golden.parents[1]):
        assert opdiff.compare(*paths).verdict == "rounding"
    assert opdiff.compare(golden, "fx").verdict == "identical"
    assert opdiff.run("show", "fx").says("mm-aten.mm.default.output.0")


@pytest.mark.parametrize(
    ("side", "pattern", "named"),
    [
        ("ge", "Mul.Mul.*", "Mul:0"),
        ("fx", "mul-*.OUTPUT.*", "mul-aten.mul.Tensor"),
        ("fx", "add-*.OUTPUT.*", "add-aten.add.Tensor"),
    ],
)
@pytest.mark.parametrize("damage", ["lost", "cut"])
def test_damaged_file_is_a_gap(opdiff, side, pattern, named, damage):
    model = TorchAir()
    model.ge(), model.fx()
    path = one(side, pattern)
    path.unlink() if damage == "lost" else path.write_bytes(path.read_bytes()[:40])
    outcome = opdiff.compare("ge", "fx")
    assert outcome.verdict == "incomplete" and outcome.says(named if damage == "lost" else path.name)


def test_golden_that_goes_on_is_a_gap(opdiff, golden):
    outcome = opdiff.compare(TorchAir().ge(), golden(TorchAir(blocks=2)))
    assert outcome.verdict == "incomplete" and outcome.says("check that both are the same model")


def test_operator_that_the_graph_does_not_explain_is_a_gap(opdiff):
    model = TorchAir()
    outcome = opdiff.compare(model.ge(fused={"Renamed": ["Add", "Relu"]}), model.fx())
    assert outcome.verdict == "incomplete" and outcome.says("lacks 1 of the 3 operators", "Renamed")


def test_graph_that_is_lost_or_cut_anywhere_never_passes(opdiff):
    model = TorchAir()
    model.ge(faults={"Mul": scaled}), model.fx()
    path = one("ge", "*.txt")
    text = path.read_text()
    for size in range(0, len(text), 37):
        path.write_text(text[:size])
        outcome = opdiff.run("ge", "fx")
        assert outcome.status == 1 or (outcome.status == 2 and outcome.says(path.name)), size
    path.write_text(text.replace('type: "Relu"', "type ="))
    assert opdiff.run("ge", "fx").says(path.name, "line 36")
    path.unlink()
    assert opdiff.run("ge", "fx").says("has no graph", "dynamo_original_")
    assert opdiff.msprobe("ge", "fx", "-m", "torchair").says("has no graph", "dynamo_original_")


def test_folder_with_both_dumps_is_refused(opdiff):
    model = TorchAir()
    outcome = opdiff.run(model.ge("both"), model.fx("both"))
    assert outcome.status == 2 and outcome.says("holds two dumps", "msprobe_ge_dump")


def test_token_that_one_side_lacks_is_a_gap(opdiff):
    model = TorchAir(tokens=(0, 1))
    model.ge(), model.fx()
    shutil.rmtree("fx/msprobe_fx_dump/worldsize2_global_rank0/graph_1/1")
    assert opdiff.compare("ge", "fx").verdict == "incomplete"
    table = opdiff.msprobe("ge", "fx", "-m", "torchair")
    assert (table.status, len(table.rows)) == (1, 11) and table.says("has step 1")


def test_table_has_msprobes_metrics(opdiff):
    model = TorchAir()
    table = opdiff.msprobe(model.ge(fused=FUSED, faults={"Relu": scaled}), model.fx(), "-m", "torchair")
    (row,) = (row for row in table.rows if "AddRelu" in row["my_data_path"] and "outputs" in row["my_data_path"])
    g = np.load(one("fx", "relu-*.OUTPUT.*")).astype(float).ravel()
    t = np.frombuffer(one("ge", "*AddRelu*").read_bytes()[-2 * g.size :], np.float16).astype(float)
    error = np.where(g > 2**-23, abs(t - g), 0)
    p, q = (np.exp(x) / np.exp(x).sum() for x in (g, t))
    expected = {
        "cosine_similarity": g @ t / np.linalg.norm(g) / np.linalg.norm(t),
        "max_relative_error": (error / np.maximum(g, 1e-30)).max(),
        "mean_absolute_error": error.mean(),
        "kl_divergence": (p * np.log(p / q)).sum(),
        "relative_euclidean_distance": np.linalg.norm(t - g) / np.linalg.norm(g),
        "my_max_value": t.max(),
    }
    assert {title: float(row[title]) for title in expected} == pytest.approx(expected, rel=1e-7)
    assert row["golden_data_path"] == str(one("fx", "relu-*.OUTPUT.*").resolve()) and row["data_id"] == "2"


def test_table_shows_the_rows_that_msprobe_drops(opdiff):
    model = TorchAir()
    model.ge(fused={"Renamed": ["Relu"]}, faults={"Mul": lambda values: values * np.inf}), model.fx()
    np.save(one("fx", "mm-*.OUTPUT.*"), np.zeros(3))
    np.save(one("fx", "add-*.OUTPUT.*"), np.zeros((16, 32), np.int8))
    one("fx", "mm-*.INPUT.0.*").write_bytes(b"")
    table = opdiff.msprobe("ge", "fx", "-m", "torchair")
    reasons = [row["cmp_fail_reason"].replace(str(Path("fx")), "") for row in table.rows if row["cmp_fail_reason"]]
    assert table.status == 0 and "mm-aten.mm.default.INPUT.0" in reasons[0]
    assert reasons[1:] == [
        "The two have other numbers of elements.",
        "Only one side is int8.",
        "The golden has no such tensor.",
        "The golden has no such tensor.",
        "The data includes NaN or infinity.",
        "Only the golden has this tensor.",
    ]


@pytest.mark.parametrize("target", ["ge", "fx"])
@pytest.mark.parametrize(
    ("reads", "makes", "passes"),
    [("mm", "new", False), ("mm", "mm", True), ("new", "add", True), ("new", "new", False)],
)
def test_node_that_the_target_lacks_must_lead_to_one_that_it_has(opdiff, target, reads, makes, passes):
    """The node makes a result of its own, or hands on its input, or makes what a later node reads."""
    model = TorchAir()
    getattr(model, target)("target"), model.fx("golden")
    known = {name: np.load(one("golden", f"{name}-*.OUTPUT.*")) for name in ("mm", "add")} | {"new": np.arange(4.0)}
    folder = one("golden", "mm-*.OUTPUT.*").parent
    np.save(folder / "side-aten.sum.default.INPUT.0.20260101000000000001.npy", known[reads])
    np.save(folder / "side-aten.sum.default.OUTPUT.0.20260101000000000001.npy", known[makes])
    if reads == makes == "new":
        np.save(folder / "first-aten.arange.default.OUTPUT.0.20260101000000000000.npy", known["new"])
    outcome = opdiff.compare()
    assert outcome.status == (0 if passes else 2) and outcome.says("has no operator") != passes, outcome.text
