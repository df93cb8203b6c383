"""A formula declines what it does not know, and knows what torch_npu's operators take."""

import math
from dataclasses import replace

import numpy as np
import pytest
from dumps import call, floats, module, noise, write_pair
from test_replay import CASES, NARROW, records, results

ATTENTION = "NPU.npu_fusion_attention"
ROTARY = "NPU.npu_rotary_mul"
X, K, V = (noise(2, 4, 6, 8, seed=seed) for seed in range(3))
SINK = floats(1, 2, -1, 0.5)
COS, SIN = np.cos(noise(6, 8, seed=4)), np.sin(noise(6, 8, seed=4))

EXTRAS = {
    "keyword": lambda op: replace(op, kwargs=op.kwargs | {"novel": False}),
    "tensors": lambda op: replace(op, kwargs=op.kwargs | {"novel": [floats(1)]}),
    "positional": lambda op: replace(op, inputs=[*op.inputs, *[None] * 30, 0]),
    "next": lambda op: replace(op, inputs=[*op.inputs, [floats(1, 2, 3, 4, 5, 6, 7)]]),
    "none": lambda op: replace(op, kwargs=op.kwargs | {"novel": None}),
}


@pytest.mark.parametrize("extra", EXTRAS)
def test_every_formula_declines_an_unknown_argument(opdiff, extra):
    """One run holds all the cases. An argument that is None is absent, so all are replayed with that one."""

    def run(side):
        ops = []
        for number, case in enumerate(CASES.values()):
            forward, *others = records(case[side])
            for op in (EXTRAS[extra](forward), *others):
                own = ("layer.", f"layer{number}.") if op.name.startswith("Module") else (".0.", f".{number}.")
                ops.append(replace(op, name=op.name.replace(*own)))
        return ops

    target = run(1)
    write_pair([NARROW, *target], [NARROW, *run(0)])
    outcome = opdiff.compare()
    by_op = {op.name for op in target}
    rows = [row for row in outcome.rows if row["op"] in by_op and row["state"] != "identical"]
    replayed = {row["op"] for row in rows if row["own_error"]}
    computed = {row["op"] for row in rows if ".output." in row["tensor"] or "parameters_grad" in row["op"]}
    assert len(computed) > len(CASES) and replayed == (computed if extra == "none" else set())


def test_a_module_with_an_unknown_parameter_is_not_blamed_for_it(opdiff):
    x, weight = noise(8, 16), noise(4, 16, seed=1)
    y = x @ weight.T
    scaled = {"stored": weight, "weight_scale": floats(1.001)}
    ops = [
        [NARROW, module("fc.Linear", [x], [y * np.float32(factor)], parameters={"weight": weight} | more)]
        for factor, more in ((1.001, scaled), (1, {}))
    ]
    write_pair(*ops)
    outcome = opdiff.compare()
    assert outcome.blamed == [] and results(outcome, ops[0][1])[0]["own_error"] == ""


def attend(q, k, sink):
    """With float64 and one more column, as torch_npu's manual defines a sink. Two query heads share a key head."""
    scores = q.astype(np.float64) @ k.repeat(2, 1).swapaxes(-1, -2) * 0.5
    weights = np.exp(np.concatenate([scores, np.broadcast_to(sink[:, None, None], (*q.shape[:3], 1))], -1))
    return (weights / weights.sum(-1, keepdims=True))[..., :-1] @ V[:, :2].repeat(2, 1)


def sink_calls(q, factor, by_position):
    settings = [None, None, None, 0.5, 1.0, 2**31 - 1, 2**31 - 1, 0, None, None, None, 0, True, False, "", SINK]
    operands = [q, K[:, :2], V[:, :2], 4, "BNSD"]
    inputs, kwargs = (operands + settings, {}) if by_position else (operands, {"scale": 0.5, "sink": SINK})
    gradient = noise(*q.shape, seed=7)
    steps = 1e-5 * np.eye(8)[:, None, None, None]  # A row of the output depends on its own query alone.
    slopes = [
        ((attend(q + step, K[:, :2], SINK) - attend(q - step, K[:, :2], SINK)) * gradient).sum(-1) for step in steps
    ]
    return [
        call(ATTENTION, inputs, [np.float32(attend(q, K[:, :2], SINK) * factor)], kwargs=kwargs),
        call(ATTENTION, [gradient], [np.float32(np.stack(slopes, -1) / 2e-5)], phase="backward"),
    ]


@pytest.mark.parametrize("by_position", [False, True])
@pytest.mark.parametrize("factor", [1, 1.0002])
def test_attention_with_a_sink(opdiff, by_position, factor):
    target = sink_calls(X * np.float32(1.0005), factor, by_position)
    write_pair([NARROW, *target], [NARROW, *sink_calls(X, 1, by_position)])
    outcome = opdiff.compare()
    assert outcome.blamed == ([] if factor == 1 else [target[0].name])
    own_errors = [float(results(outcome, op)[0]["own_error"]) for op in target]
    assert own_errors == pytest.approx([factor - 1, 0], abs=4e-6)


def turned(x, mode):
    if mode == "interleave":
        return np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    parts = np.split(x, {"half": 2, "quarter": 4}[mode], -1)
    return np.concatenate([part for a, b in zip(parts[::2], parts[1::2], strict=True) for part in (-b, a)], -1)


MATRIX = turned(np.eye(8, dtype=np.float32), "interleave")


@pytest.mark.parametrize(
    ("mode", "more", "kwargs", "known"),
    [
        ("quarter", ["quarter"], {}, True),
        ("quarter", [], {"rotary_mode": "quarter"}, True),
        ("interleave", [], {"rotate": MATRIX}, True),
        ("interleave", ["half", MATRIX], {}, True),
        ("quarter", ["interleave-half"], {}, False),
        ("quarter", [], {"rotary_mode": 2}, False),
    ],
)
@pytest.mark.parametrize("factor", [1, 1.01])
def test_rotary_modes_where_the_golden_has_no_such_call(opdiff, mode, more, kwargs, known, factor):
    y = (X * COS + turned(X, mode) * SIN) * np.float32(factor)
    rotary = call(ROTARY, [X, COS, SIN, *more], [y], kwargs=kwargs)
    write_pair([rotary, NARROW], [NARROW])
    outcome = opdiff.compare()
    assert outcome.says("does not match our formula") == (known and factor != 1)
    assert bool(outcome.row(f"{rotary.name}.output.0")["own_error"]) == known


@pytest.mark.parametrize(
    ("api", "inputs", "kwargs"),
    [
        ("Functional.gelu", [X], {"approximate": "sigmoid"}),
        ("Torch.div", [X, K], {"rounding_mode": "floor"}),
        ("Torch.tanh", [X, True], {}),
        ("Functional.elu", [X, 1.0, 2.0], {}),
        ("Torch.sum", [X], {"dtype": "torch.int64"}),
        ("Functional.embedding", [np.int64([0, 1]), COS, None, 1.0], {}),
        (ATTENTION, [X, K, V, 4, "TND"], {}),
        (ATTENTION, [X, K, V, 4, "BNSD"], {"prefix": [1, 1]}),
    ],
)
def test_a_setting_that_changes_the_result_is_declined(opdiff, api, inputs, kwargs):
    output = {"Torch.sum": np.array(7), "Functional.embedding": SIN[:2]}.get(api, V)
    write_pair([call(api, inputs, [output], kwargs=kwargs), NARROW], [NARROW])
    outcome = opdiff.compare()
    assert outcome.status == 0 and outcome.row(f"{api}.0.forward.output.0")["own_error"] == ""


@pytest.mark.parametrize(
    ("api", "more", "kwargs"),
    [("Torch.flatten", [1], {"end_dim": 3}), ("Tensor.clone", [], {"memory_format": "contiguous_format"})],
)
def test_a_setting_without_effect_is_passed_over(opdiff, api, more, kwargs):
    """The recorder leaves these calls out. tests/python/test_replay_spellings.py has the others."""
    write_pair([call(api, [X, *more], [X], kwargs=kwargs), NARROW], [NARROW])
    assert float(opdiff.compare().row(f"{api}.0.forward.output.0")["own_error"]) == 0


def gelu(x, form):
    x = x.astype(np.float64)
    if form == "exact":
        return x * 0.5 * (1 + np.vectorize(math.erf)(x / 2**0.5))
    return x * 0.5 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def gelu_records(make, name, form, backward):
    if not backward:
        return [make(name, [X], [np.float32(gelu(X, form))])]
    slope = (gelu(X + np.float64([1e-5]), form) - gelu(X - np.float64([1e-5]), form)) / 2e-5
    return [*gelu_records(make, name, "exact", False), make(name, [K], [np.float32(K * slope)], phase="backward")]


@pytest.mark.parametrize(("make", "name"), [(call, "Functional.gelu"), (module, "act.GELU")])
@pytest.mark.parametrize("forms", [("tanh", "exact"), ("exact", "tanh")])
@pytest.mark.parametrize("backward", [False, True])
def test_another_form_of_gelu_is_named(opdiff, make, name, forms, backward):
    target, golden = (gelu_records(make, name, form, backward) for form in forms)
    write_pair(target, golden)
    outcome = opdiff.compare()
    assert outcome.blamed == [target[-1].name]
    explanation = outcome.findings[0]["explanation"]
    assert "computes the {} form, and the golden the {} one".format(*forms) in explanation
    assert "use_compatible_impl" in explanation


def test_another_fault_of_gelu_is_not_put_down_to_its_form(opdiff):
    write_pair(*([call("Functional.gelu", [X], [np.float32(gelu(X, "tanh") * factor)])] for factor in (1.0002, 1)))
    (finding,) = opdiff.compare().findings
    assert finding["pattern"] == "scale" and "form of GELU" not in finding["explanation"]
