"""Recordings of real gloo processes, against one process and against other widths."""

import json
from pathlib import Path

import pytest
from parallel_runs import LAYOUTS, LEVELS, TRAINED, parallel  # noqa: F401


@pytest.fixture(params=LEVELS)
def level(request):
    return request.param


@pytest.fixture
def compare(command, parallel, level):  # noqa: F811
    def summary(target, fault, golden):
        done = command(parallel.path(target, level, fault), parallel.path(golden, level), "--steps", 0, "-o", "out")
        assert Path("out/summary.json").exists(), done.stderr
        return json.loads(Path("out/summary.json").read_text(encoding="utf-8"))

    return summary


@pytest.mark.parametrize(
    ("target", "variant", "golden"),
    [
        ("tp2", "bfloat16", "one"),
        ("tp4", None, "one"),
        ("pp2", None, "one"),
        ("pp2", "bfloat16", "one"),
        ("dp2", None, "one"),
        ("dp2", "bfloat16", "one"),
        ("tp2dp2", None, "one"),
        ("tp2", None, "tp4"),
        ("tp4", None, "pp2"),
        ("one", None, "tp2"),
    ],
)
def test_healthy_runs(compare, level, target, variant, golden):
    summary = compare(target, variant, golden)
    assert summary["findings"] == []
    if target in TRAINED and level == "operators":  # The golden does not update its weights.
        assert ["from Tensor.add_.0" in warning for warning in summary["warnings"]] == [True]
    else:
        assert summary["verdict"] in ("identical", "rounding") and summary["warnings"] == []
    joined = [LAYOUTS[name] for name in (target, golden) if name != "one"]
    widths = [(side["tp"], side["pp"], side["dp"]) for side in summary["layouts"]]
    assert widths == [(layout.tensor, layout.pipeline, layout.data) for layout in joined]


@pytest.mark.parametrize(
    ("target", "fault", "golden", "module", "call", "rank"),
    [
        ("tp2", "activation", "one", "layers.1.mlp.act.SiLU.forward", "silu", 1),
        ("tp2", "activation", "tp4", "layers.1.mlp.act.SiLU.forward", "silu", 1),
        ("tp4", "activation", "tp2", "layers.1.mlp.act.SiLU.forward", "silu", 1),
        ("tp2", "unreduced", "one", "layers.1.mlp.down.Linear.forward", "down.Linear", None),
        ("tp2", "swapped", "tp4", "layers.1.mlp.down.Linear.forward", "linear", None),
        ("pp2", "activation", "one", "layers.1.mlp.act.SiLU.forward", "silu", 0),
        ("pp2", "gradient", "one", "layers.1.mlp.act.SiLU.backward", "silu", 1),
        ("dp2", "gradient", "one", "layers.1.mlp.act.SiLU.backward", "silu", 1),
        ("tp2dp2", "activation", "one", "layers.1.mlp.act.SiLU.forward", "silu", 1),
    ],
)
def test_faults(compare, level, target, fault, golden, module, call, rank):
    findings = compare(target, fault, golden)["findings"]
    assert [finding["rank"] for finding in findings] == [rank]
    assert (module if level == "modules" else call) in findings[0]["op"]
