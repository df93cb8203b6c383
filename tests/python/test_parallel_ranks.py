"""Both sides are recordings of real torch.distributed processes in the same layout."""

import json

import pytest
from parallel_runs import LEVELS, parallel  # noqa: F401

pytestmark = pytest.mark.parametrize("level", LEVELS)

ACTIVATION = "Module.layers.1.mlp.act.SiLU"


@pytest.fixture
def compare(parallel, command, level, tmp_path):  # noqa: F811
    def run(layout, variant, *options):
        paths = parallel.path(layout, level, variant), parallel.path(layout, level)
        done = command(*paths, *options, "-o", tmp_path / "out")
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))

    return run


def reached(finding):
    return sorted(rank for way in finding["reaches"] for rank in way["ranks"])


@pytest.mark.parametrize("layout", ["tp2", "pp2", "dp2"])
def test_bfloat16_is_clean(compare, layout):
    summary = compare(layout, "bfloat16")
    assert (summary["verdict"], summary["findings"], summary["warnings"]) == ("rounding", [], [])


@pytest.mark.parametrize(
    ("layout", "rank", "others"), [("tp2", 1, [0]), ("tp4", 1, [0, 2, 3]), ("pp2", 0, [1]), ("tp2dp2", 1, [0])]
)
def test_a_fault_in_the_forward_pass(compare, level, layout, rank, others):
    (finding,) = compare(layout, "activation")["findings"]
    assert finding["op"] == (f"{ACTIVATION}.forward.0" if level == "modules" else "Functional.silu.1.forward")
    assert (finding["ranks"], finding["pattern"], reached(finding)) == ([rank], "scale", others)
    assert all(way["recorded"] == (level == "operators") for way in finding["reaches"])


@pytest.mark.parametrize("layout", ["pp2", "dp2"])
def test_a_fault_in_the_backward_pass_of_a_higher_rank(compare, level, layout):
    (finding,) = compare(layout, "gradient")["findings"]
    assert finding["op"] == (f"{ACTIVATION}.backward.0" if level == "modules" else "Functional.silu.1.backward")
    assert (finding["ranks"], finding["step"], finding["pattern"]) == ([1], 0, "scale")
    # DistributedDataParallel reduces without a record. Among modules that shows only in the next step's weights.
    step_of_arrival = 1 if (layout, level) == ("dp2", "modules") else 0
    assert [(way["ranks"], way["step"]) for way in finding["reaches"]] == [([0], step_of_arrival)]


@pytest.mark.parametrize("variant", ["swapped", "unreduced"])
def test_a_fault_that_all_ranks_make(compare, variant):
    (finding,) = compare("tp2", variant)["findings"]
    assert finding["ranks"] == [0, 1]
    assert finding["op"] in ("Module.layers.1.mlp.down.Linear.forward.0", "Functional.linear.7.forward")


def test_the_guilty_rank_is_left_out(compare):
    (finding,) = compare("tp4", "activation", "--ranks", "2-3")["findings"]
    assert (finding["ranks"], finding["ranks_not_compared"]) == ([2, 3], [0, 1])
