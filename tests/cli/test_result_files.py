"""summary.json and tensors.csv, which users' scripts read."""

import numpy as np
import pytest
from dumps import call, floats, noise, three_ops, write_pair

MUL = "Torch.mul.0.forward"


def test_keys_of_the_summary(opdiff):
    write_pair(three_ops(fault=3), three_ops(), step=4, rank=2)
    summary = opdiff.compare().summary
    assert summary.items() >= {"format": 1, "verdict": "different", "warnings": []}.items()
    assert summary["counts"].items() >= {"compared": 6, "not_compared": 0, "target_only": 0, "golden_only": 0}.items()
    (finding,) = summary["findings"]
    assert (
        finding.items() >= {"op": MUL, "golden_ops": [MUL], "tensor": f"{MUL}.output.0", "step": 4, "rank": 2}.items()
    )
    assert finding["error"] == pytest.approx(2) and 0 <= finding["expected_error"] < 0.1
    assert finding["pattern"] and finding["explanation"]


def test_summary_is_strict_json_when_the_error_is_not_finite(opdiff):
    x = floats(1, 2)
    write_pair([call("Torch.exp", [x], [floats(1, np.nan)])], [call("Torch.exp", [x], [x])])
    (finding,) = opdiff.compare().findings
    assert finding["pattern"] == "nonfinite" and finding["error"] in ("inf", "nan")


def test_summary_says_what_went_unchecked(opdiff):
    write_pair(three_ops()[:1], three_ops())
    summary = opdiff.compare().summary
    assert summary["findings"] == [] and any("ends at" in warning for warning in summary["warnings"])


def test_table_has_a_row_for_each_tensor(opdiff):
    target, golden = three_ops(fault=3), three_ops()
    write_pair(target, golden, step=4, rank=2)
    outcome = opdiff.compare()
    assert outcome.tables[0].name == "tensors.csv"
    assert [row["state"] for row in outcome.rows] == ["identical"] * 3 + ["faulty", "inherited", "inherited"]
    row = outcome.row("Torch.tanh.0.forward.output.0")
    described = {"step": "4", "rank": "2", "op": target[2].name, "dtype": "float32", "golden_shape": "[4, 8]"}
    assert row.items() >= described.items()
    a, b = (ops[2].outputs[0].astype(np.float64).ravel() for ops in (target, golden))
    norm = np.linalg.norm
    expected = {"error": norm(a - b) / norm(b), "cosine": a @ b / norm(a) / norm(b), "max_abs_error": abs(a - b).max()}
    assert {column: float(row[column]) for column in expected} == pytest.approx(expected, rel=1e-12)


def test_results_do_not_depend_on_the_thread_count(opdiff):
    def model(wobble):
        arrays = [noise(3_000_017), *(noise(50, seed=seed) for seed in range(150))]
        return [call("Torch.f", [], [x + np.float32(wobble) * x[::-1]], number=n) for n, x in enumerate(arrays)]

    write_pair(model(1e-3), model(0))
    seen = set()
    for threads in (1, 2, 7):
        outcome, table = (run("target", "golden", "--threads", threads) for run in (opdiff.compare, opdiff.msprobe))
        assert outcome.counts["compared"] == len(table.rows) == 151
        seen.add((str(outcome.summary), outcome.tables[0].read_bytes(), table.tables[0].read_bytes()))
    assert len(seen) == 1
