"""Recordings of real torch.distributed processes, against one process or against another layout."""

import json

import pytest
from divided_runs import RUNS, divided, golden_of, path_of  # noqa: F401
from parallel_runs import LEVELS, parallel  # noqa: F401

pytestmark = pytest.mark.parametrize("level", LEVELS)

NOT_JOINED = ("zigzag2x2", "stacked2x2")


@pytest.fixture
def compare_paths(command, tmp_path):
    def run(target, golden):
        done = command(target, golden, "-o", tmp_path / "out")
        assert (tmp_path / "out/summary.json").exists(), done.stdout + done.stderr
        return json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def compare(divided, compare_paths, level):  # noqa: F811
    return lambda name, variant, golden=None: compare_paths(
        path_of(divided, name, level, variant), path_of(divided, golden or golden_of(name), level)
    )


def blamed(summary):
    assert summary["verdict"] == "different"
    return {finding["module"] for finding in summary["findings"]}


def widths(summary):
    return [(layout["tp"], layout["pp"], layout["dp"]) for layout in summary["layouts"]]


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        (name, variant)
        for name, run in RUNS.items()
        for variant in run.variants
        if run.ranks > 1 and name not in NOT_JOINED and variant in ("float32", "bfloat16", "mixed")
    ],
)
def test_a_healthy_run_passes(compare, name, variant):
    summary = compare(name, variant)
    assert (summary["verdict"], widths(summary)) == ("rounding", [(1, 1, RUNS[name].ranks)])
    counts = summary["counts"]
    assert counts["golden_only"] < counts["compared"] / 3


@pytest.mark.parametrize(
    ("name", "variant", "module"),
    [
        ("gather2", "unshared", "layers.1.attn"),
        ("ring2", "mask", "layers.1.attn"),
        ("zigzag2", "mask", "layers.1.attn"),
        ("zigzag4", "mask", "layers.1.attn"),
        ("stacked2", "misplaced", "layers.1.mlp.experts"),
        ("stacked2", "unsorted", "layers.1.mlp"),
        ("stacked2", "dropped", "layers.0.mlp"),
        ("listed2", "unsorted", "layers.1.mlp"),
        ("listed2", "dropped", "layers.0.mlp"),
        ("renumbered2", "misplaced", "layers.1.mlp.experts.0.up"),
        ("fsdp2", "stale", "layers.1.mlp.down"),
        ("fsdp4", "stale", "layers.1.mlp.down"),
    ],
)
def test_a_fault_in_how_the_work_is_divided(compare, name, variant, module):
    assert blamed(compare(name, variant)) == {module}


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("zigzag2", "layers.1.mlp.act"),
        ("stacked2", "layers.1.mlp.experts"),
        ("listed2", "layers.1.mlp.experts.2.act"),
        ("renumbered2", "layers.1.mlp.experts.0.act"),
        ("fsdp2", "layers.1.mlp.act"),
    ],
)
def test_a_wrong_kernel_on_one_rank(compare, name, module):
    (finding,) = compare(name, "activation")["findings"]
    assert (finding["module"], finding["rank"]) == (module, 1)


def test_ranks_that_all_load_the_first_experts(compare):
    first = compare("renumbered2", "repeated")["findings"][0]
    assert (first["cause"], first["module"], first["rank"]) == ("weight", "layers.0.mlp.experts.0.up", 1)


def test_gradients_that_are_not_averaged(compare):
    """It shows in the optimizer's calls, or else in the next step's weights."""
    (module,) = blamed(compare("fsdp2", "summed"))
    assert module.startswith("layers.1.")


def test_an_expert_whose_rows_have_another_order(compare, level):
    """Only a replay can judge it, and that needs its calls."""
    module = "layers.1.mlp.experts.2.act" if level == "operators" else "layers.1.mlp"
    assert blamed(compare("zigzag-listed2", "activation")) == {module}


@pytest.mark.parametrize(("name", "variant"), [("gather2", "offset"), ("zigzag2", "positions")])
def test_positions_that_are_not_their_tokens(compare, name, variant):
    (finding,) = compare(name, variant)["findings"]
    assert finding["cause"] == "input_data" and finding["module"].startswith("layers.0.attn")


def test_labels_that_are_not_their_tokens(compare, level):
    first = compare("zigzag2", "labels")["findings"][0]
    assert first["op"].startswith("Functional.cross_entropy.0" if level == "operators" else "Module.head")


@pytest.mark.parametrize(("name", "variant"), [(name, each) for name in NOT_JOINED for each in RUNS[name].variants])
def test_what_cannot_be_joined_never_passes(compare, name, variant):
    assert compare(name, variant)["verdict"] in ("incomplete", "different")


@pytest.mark.parametrize(
    ("name", "golden"),
    [
        ("zigzag2", "gather2"),
        ("gather2", "dp2"),
        ("heads2", "ring2"),
        ("renumbered2", "fsdp-listed2"),
        ("renumbered4", "renumbered2"),
        ("fsdp2", "dp2-trained"),
    ],
)
@pytest.mark.parametrize("variant", ["float32", "bfloat16"])
def test_both_sides_divide_the_work(compare, name, golden, variant):
    assert compare(name, variant, golden)["verdict"] in ("identical", "rounding")


def test_a_fault_against_as_many_ranks(compare):
    assert blamed(compare("zigzag2", "mask", "gather2")) == {"layers.1.attn"}


@pytest.mark.parametrize(
    ("layout", "variant", "golden", "module"),
    [
        ("tp2dp2", None, "tp4", None),
        ("pp2", "bfloat16", "tp2", None),
        ("tp2", "bfloat16", "pp2", None),
        ("tp2dp2", "activation", "tp4", "layers.1.mlp.act"),
        ("tp2", "unreduced", "pp2", "layers.1.mlp.down"),
    ],
)
def test_as_many_ranks_in_another_grid(parallel, compare_paths, level, layout, variant, golden, module):  # noqa: F811
    summary = compare_paths(parallel.path(layout, level, variant), parallel.path(golden, level))
    assert len(set(widths(summary))) == 2
    assert blamed(summary) == {module} if module else summary["verdict"] == "rounding"


@pytest.mark.parametrize(("name", "variant"), [("zigzag2", "mask"), ("renumbered2", "misplaced"), ("fsdp2", "stale")])
def test_a_fault_is_no_other_layout(compare, name, variant):
    summary = compare(name, variant, name)
    assert (summary["verdict"], summary["layouts"]) == ("different", [])
