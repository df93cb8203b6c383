"""An error that creeps up, each step within its limit, must not pass, wherever the run ends."""

import numpy as np
import pytest
from dumps import Op, call, module, noise, write_dump, write_pair
from tensor_files import bfloat16

ERRORS = (0.008, 0.02, 0.05, 0.12, 0.3, 0.6)


def tensors(is_target, errors=ERRORS):
    """Each is further off than the one before, with the golden's norm."""
    right = [noise(64, 64, seed=seed) for seed in range(len(errors) + 1)]
    if not is_target:
        return right
    off = [
        (x + error * noise(64, 64, seed=50 + seed)) / np.hypot(1, error)
        for seed, (x, error) in enumerate(zip(right, (0, *errors), strict=True))
    ]
    return [bfloat16(x.astype(np.float32)) for x in off]


def chain(is_target):
    made = tensors(is_target)
    return [call("Torch.cumsum", [made[at], 1], [made[at + 1]], number=at) for at in range(len(ERRORS))]


@pytest.mark.parametrize("last", ["none", "unrelated", "number"])
def test_a_later_call_hides_no_ruined_result(opdiff, last):
    def run(is_target):
        other = noise(8, 8, seed=99)
        ends = {
            "none": [],
            "unrelated": [call("Torch.relu", [other], [np.maximum(other, 0)])],
            "number": [call("Torch.std", [tensors(is_target)[-1]], [np.array(1, np.float32)])],
        }
        return chain(is_target) + ends[last]

    write_pair(run(True), run(False))
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("Torch.cumsum.5.forward.output.0 is 5")


def test_an_earlier_stage_hides_no_ruined_result(opdiff):
    for folder in "target", "golden":
        calls = chain(folder == "target")
        write_dump(folder, calls[:2], rank=0)
        write_dump(folder, calls[2:], rank=1)
    assert opdiff.compare().status != 0


def test_ruined_gradients_do_not_pass(opdiff):
    def run(is_target):
        made, x = tensors(is_target), noise(64, 64, seed=70)
        layers = [f"layers.{at}.Block" for at in range(len(ERRORS))]
        ops = [module(layer, [x], [x], parameters={"weight": bfloat16(x) if is_target else x}) for layer in layers]
        for at, layer in enumerate(reversed(layers)):
            ops.append(Op(f"Module.{layer}.parameters_grad", outputs={"weight": [made[at + 1]]}))
            ops.append(module(layer, [made[at]], [made[at + 1]], phase="backward"))
        return ops

    write_pair(run(True), run(False))
    assert opdiff.compare().verdict == "incomplete"
