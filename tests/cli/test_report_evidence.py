"""What report.html holds about the inside of a tensor, against NumPy."""

import numpy as np
import pytest
from dumps import call, noise, write_pair
from networks import act, mlp, setting, times
from report_page import read_block
from tensor_files import bfloat16, tensor


def view_of(opdiff, target, golden, *options):
    np.save("target.npy", target)
    np.save("golden.npy", golden)
    (inside,) = read_block(opdiff.compare("target.npy", "golden.npy", *options), "head-0")["insides"]
    return inside["golden"]


def heat_of(view):
    heat = view["heat"]
    levels = np.array([float(level) for level in heat["cells"]])
    return (levels * heat["hottest"] / 1000).reshape(heat["rows"]["cells"], heat["columns"]["cells"])


def axes_of(view):
    return view["heat"]["rows"]["axis"], view["heat"]["columns"]["axis"]


def assert_heat(view, difference):
    squares = np.moveaxis(np.square(difference), axes_of(view), (0, 1))
    steps = [view["heat"][side]["step"] for side in ("rows", "columns")]
    rows, columns = (range(0, length, step) for length, step in zip(squares.shape, steps, strict=False))
    wanted = np.sqrt([[squares[r : r + steps[0], c : c + steps[1]].mean() for c in columns] for r in rows])
    np.testing.assert_allclose(heat_of(view), wanted, atol=wanted.max() / 999)


@pytest.mark.parametrize(
    ("shape", "spoilt", "axes"),
    [
        ((300, 131), np.s_[290:], (0, 1)),
        ((6, 50, 7, 40), np.s_[2, :, 5], (0, 2)),
        ((6, 50, 7, 40), np.s_[:, 45:, :, :3], (1, 3)),
        ((3, 1, 5000, 4), np.s_[1, :, 4990:], (0, 2)),
    ],
)
def test_every_figure(opdiff, shape, spoilt, axes):
    golden = noise(*shape).astype(np.float64)
    target = golden + 1e-4 * noise(*shape, seed=1)
    target[spoilt] *= 3
    view = view_of(opdiff, target, golden)
    assert axes_of(view) == axes and view["read"] == golden.size
    assert_heat(view, target - golden)
    assert view["rms"] == pytest.approx(np.sqrt(np.mean(golden**2)))
    ends = min(target.min(), golden.min()), max(target.max(), golden.max())
    assert (view["low"], view["high"]) == ends
    joint, _, _ = np.histogram2d(target.ravel(), golden.ravel(), 64, [ends, ends])
    assert view["jointCounts"] == joint.ravel().tolist()
    assert (view["targetCounts"], view["referenceCounts"]) == (joint.sum(1).tolist(), joint.sum(0).tolist())
    worst = [np.unravel_index(index, shape) for index in np.argsort(-abs(target - golden).ravel())[:8]]
    assert view["worst"] == [[str(list(map(int, at))), target[at], golden[at]] for at in worst]


def test_a_transpose_shows_its_cold_diagonal(opdiff):
    golden = noise(3, 9, 9, 20)
    view = view_of(opdiff, golden.swapaxes(1, 2), golden)
    assert axes_of(view) == (1, 2) and np.array_equal(heat_of(view) == 0, np.eye(9))


def test_nan_chooses_the_axes_and_masks_are_left_out(opdiff):
    golden = noise(5, 6, 70, 8)
    golden[..., 7] = np.finfo(np.float32).min
    target = golden.copy()
    target[0, :, 3, 0] += 100
    target[4, 2, :, :7] = np.nan
    view = view_of(opdiff, target, golden)
    assert axes_of(view) == (0, 1) and np.argwhere(np.isinf(heat_of(view))).tolist() == [[4, 2]]
    assert view["nonfinite"] == 490 and view["low"] > -10 and view["worst"][0][:2] == ["[4, 2, 0, 0]", "nan"]
    assert (sum(view["referenceCounts"]), sum(view["targetCounts"])) == (5 * 6 * 70 * 7, 5 * 6 * 70 * 7 - 490)


def test_complex_numbers_get_an_axis_for_their_parts(opdiff):
    golden = (noise(9) + 1j * noise(9, seed=1)).astype(np.complex64)
    view = view_of(opdiff, golden.conj(), golden)
    assert_heat(view, np.stack([np.zeros(9), 2 * golden.imag], -1))


def test_a_large_tensor_is_sampled_only_if_its_error_is_everywhere(opdiff):
    golden = noise(600, 8192).astype(np.float16)
    sampled = view_of(opdiff, golden * 2, golden)
    assert sampled["read"] < golden.size / 2 and sampled["rms"] == pytest.approx(1, rel=0.01)
    assert np.isfinite(heat_of(sampled)).any(0).all()
    whole = view_of(opdiff, setting((599, 8191), 5000)(golden), golden)
    assert whole["read"] == golden.size and whole["worst"] == [["[599, 8191]", 5000, golden[599, 8191]]]


def test_a_replay_shows_the_operators_own_error(opdiff):
    target, golden = mlp(bfloat16, {"layers.2.act": times(1.2)}), mlp()
    write_pair(target, golden)
    inside, *others = read_block(opdiff.compare(), "head-0")["insides"]
    ours, theirs = (next(op for op in ops if op.name == act(2)) for ops in (target, golden))
    x, y = (tensor(value).values.astype(np.float64) for value in (ours.inputs[0], ours.outputs[0]))
    assert_heat(inside["replay"], y - np.tanh(x))
    assert_heat(inside["golden"], y - theirs.outputs[0])
    assert len(others) == 6 and all(other["replay"] is None for other in others)


def test_the_page_does_not_depend_on_the_thread_count(opdiff):
    def run(wobble):
        return [call("Torch.f", [], [noise(40, 30, seed=n) + wobble * noise(40, 30)], number=n) for n in range(20)]

    write_pair(run(np.float32(0.01)), run(0))
    outcomes = [opdiff.compare("target", "golden", "--threads", threads) for threads in (1, 5)]
    assert len({(outcome.folder / "report.html").read_bytes() for outcome in outcomes}) == 1
