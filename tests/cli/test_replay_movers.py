"""Operators that only move data are replayed exactly. NumPy is the oracle here, and PyTorch in test_replay.py."""

import numpy as np
import pytest
from dumps import call, floats, module, noise, write_dump, write_pair
from tensor_files import bfloat16
from test_replay import NARROW


def cat(x):
    return "Torch.cat", [[x, x[:, :3]], 1], np.concatenate([x, x[:, :3]], 1)


def where(x):
    mask = np.arange(x.shape[1]) % 3 == 0
    return "Torch.where", [mask, x, x[::-1].copy()], np.where(mask, x, x[::-1])


def masked_fill(x):
    mask = np.tri(*x.shape, dtype=bool)
    return "Tensor.masked_fill_", [x, mask, 1], np.where(mask, x.dtype.type(1), x)


def gather(x):
    index = np.random.default_rng(0).integers(x.shape[1], size=x.shape)
    return "Torch.gather", [x, 1, index], np.take_along_axis(x, index, 1)


def rows(x):
    index = np.random.default_rng(0).integers(len(x), size=len(x))
    return "Tensor.__getitem__", [x, index], x[index]


def scatter(x):
    index = np.argsort(noise(*x.shape), 1)[:, :4]
    result = x.copy()
    np.put_along_axis(result, index, x[:, :4], 1)
    return "Tensor.scatter_", [x, 1, index, x], result


def index_add(x):
    index = np.array([2, 0, 2])
    result = x.copy()
    np.add.at(result, index, x[:3])
    return "Tensor.index_add_", [x, 0, index, x[:3]], result


MOVERS = [cat, where, masked_fill, gather, rows, scatter, index_add]


def record(api, inputs, output, **fields):
    return call(api, inputs, [output], **fields)


def own_error(outcome, op):
    return outcome.row(f"{op.name}.output.0")["own_error"]


def with_last(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


def run_three(opdiff, golden, sound, faulty):
    """The sound record must be cleared, and the faulty one found, with the golden to vouch for the formula."""
    for name, op in ("golden", golden), ("target", sound), ("faulty", faulty):
        write_dump(name, [NARROW, op])
    assert float(own_error(opdiff.compare(), sound)) == 0
    outcome = opdiff.compare("faulty")
    assert float(own_error(outcome, faulty)) > 0
    return outcome


@pytest.mark.parametrize("shape", [(5, 7), (300, 1000)])
@pytest.mark.parametrize("mover", MOVERS)
def test_one_element_that_is_one_step_off_is_found(opdiff, mover, shape):
    x = noise(*shape)
    api, inputs, output = mover(x.astype(np.float16))
    faulty = record(api, inputs, with_last(output, np.nextafter(output.flat[-1], np.float16(9))))
    outcome = run_three(opdiff, record(*mover(x)), record(api, inputs, output), faulty)
    assert outcome.blamed == [faulty.name] and not outcome.says("could not be checked"), outcome.text


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8, np.uint8, bool])
@pytest.mark.parametrize("mover", MOVERS)
def test_the_golden_may_have_other_rows(opdiff, mover, dtype):
    def data(count):
        return (np.random.default_rng(count).integers(2 if dtype is bool else 40, size=(count, 7))).astype(dtype)

    api, inputs, output = mover(data(6))
    faulty = record(api, inputs, with_last(output, output.flat[-1] == 0))
    run_three(opdiff, record(*mover(data(5))), record(api, inputs, output), faulty)


def routed(scores, expert):
    """A router's choice, and the rows of the tokens that chose the first expert."""
    x, route = noise(len(scores), 8), scores.argmax(1)
    chosen = np.flatnonzero(route == 0)
    return [
        NARROW,
        call("Torch.argmax", [scores, 1], [route]),
        call("Torch.nonzero", [route == 0], [chosen]),
        call("Tensor.__getitem__", [x, chosen], [expert(x[chosen])]),
    ]


def test_a_wrong_row_is_blamed_after_a_route_has_tipped(opdiff):
    scores = noise(32, 2, seed=1)
    scores[5] = 1, 1.0001
    tipped = scores.copy()
    tipped[5] = 1.0001, 1
    write_pair(routed(tipped, np.copy), routed(scores, np.copy))
    write_dump("faulty", routed(tipped, lambda x: x[[1, 0, *range(2, len(x))]]))
    assert opdiff.compare().verdict == "rounding"
    outcome = opdiff.compare("faulty")
    assert outcome.blamed == ["Tensor.__getitem__.0.forward"] and not outcome.says("could not be checked"), outcome.text


@pytest.mark.parametrize("vouched", [True, False])
def test_another_call_of_the_golden_vouches_for_one_that_it_lacks(opdiff, vouched):
    shared = [record(*index_add(noise(4, 4)))] if vouched else []
    api, inputs, output = index_add(noise(6, 9))
    faulty = record(api, inputs, with_last(output, 0), number=1)
    write_pair([*shared, NARROW, faulty], [*shared, NARROW])
    outcome = opdiff.compare()
    assert outcome.blamed == ([faulty.name] if vouched else [])
    assert outcome.says("does not match our formula") != vouched


@pytest.mark.parametrize(
    ("fill", "wrong"),
    [(-np.inf, 0), (-np.inf, -3e38), (-np.inf, np.nan), (np.nan, 0), (-1e9, -np.inf), (-1e4, -9999), (0.0, -np.inf)],
)
def test_masks_and_nan_must_be_in_their_places(opdiff, fill, wrong):
    def filled(x):
        mask = np.arange(8) > 5
        return "Tensor.masked_fill", [x, mask, fill], np.where(mask, np.float32(fill), x)

    api, inputs, output = filled(noise(4, 8) * np.float32(1.0002))
    faulty = record(api, inputs, with_last(output, wrong))
    outcome = run_three(opdiff, record(*filled(noise(4, 8))), record(api, inputs, output), faulty)
    assert outcome.blamed == [faulty.name], outcome.text


@pytest.mark.parametrize(
    ("narrow", "value", "right", "wrong"),
    [
        (bfloat16, 0.1, 0.10009765625, 0.099609375),
        (bfloat16, -10000, -9984, -10048),
        (np.float16, 1e-7, 2**-23, 2**-24),
        (np.float16, -1e9, -np.inf, -65472),
        (np.float16, -1e9, -65504, 65504),
        (np.int32, 2.7, 2, 3),
    ],
)
def test_a_number_is_cast_once(opdiff, narrow, value, right, wrong):
    def filled(cast, kept, result):
        inputs = [cast(floats(kept, kept)), np.array([False, True]), value]
        return call("Tensor.masked_fill", inputs, [cast(floats(kept, result))])

    run_three(opdiff, filled(np.asarray, 3, value), filled(narrow, 4, right), filled(narrow, 4, wrong))


@pytest.mark.parametrize("winner", [0, 1, 2])
def test_any_of_the_values_for_one_place_may_win(opdiff, winner):
    def scattered(factor, result):
        x, values = floats(1, 2) * np.float32(factor), floats(3, 4, 5) * np.float32(factor)
        return call("Torch.scatter", [x, 0, np.array([1, 1, 1]), values], [floats(x[0], [*values, x[1]][result])])

    run_three(opdiff, scattered(1, 2), scattered(1.0002, winner), scattered(1.0002, 3))


def test_a_sum_may_round_in_any_order_but_may_lose_no_term(opdiff):
    terms, index = noise(8, 64), np.zeros(8, np.int64)

    def added(dtype, order):
        total = np.zeros((2, 64), dtype)
        for term in order:
            total[0] += terms[term].astype(dtype)
        return call("Tensor.index_add_", [np.zeros_like(total), 0, index, terms.astype(dtype)], [total])

    faulty = added(np.float16, range(7))
    outcome = run_three(opdiff, added(np.float32, range(8)), added(np.float16, range(8)[::-1]), faulty)
    assert outcome.blamed == [faulty.name]


def test_a_result_too_large_to_hold_is_replayed(opdiff):
    x = np.zeros((4200, 1024), np.float16)
    x[:3] = noise(3, 1024)
    api, inputs, output = index_add(x)
    run_three(opdiff, record(*index_add(x[:9])), record(api, inputs, output), record(api, inputs, with_last(output, 1)))


X = noise(4, 4)
INDEX = np.array([[1, 0, 3, 2]])
DECLINED = {
    "identical": (record(*cat(X)),) * 2,
    "a module": [module("stack.T5Stack", [x], [x[None]]) for x in (X, 2 * X)],
    "a reduction": [call("Torch.scatter", [x, 0, INDEX, x], [x], kwargs={"reduce": "add"}) for x in (X, 2 * X)],
    "an index out of range": [call("Torch.gather", [x, 0, INDEX + 1], [x[:1]]) for x in (X, 2 * X)],
    "another meaning": [call("Torch.flip", [x, 0], [x[:, ::-1].copy()]) for x in (X, 2 * X)],
    "a list of numbers": [call("Tensor.__getitem__", [x, [0, 2]], [x[[0, 2]]]) for x in (X, 2 * X)],
    "integers beyond float64": [record(*cat(np.full((count, 4), 2**60))) for count in (1, 2)],
}


@pytest.mark.parametrize("case", DECLINED)
def test_what_is_not_replayed(opdiff, case):
    target, golden = DECLINED[case]
    write_pair([target], [golden])
    assert own_error(opdiff.compare(), target) == ""


def test_other_integers_from_the_same_inputs_are_no_close_call(opdiff):
    x = np.arange(12).reshape(3, 4)
    target = call("Torch.roll", [x, 1], [np.roll(x, 1)])
    write_pair([NARROW, target], [NARROW, call("Torch.roll", [x, 1], [np.roll(x, 1, 0)], kwargs={"dims": 0})])
    assert opdiff.compare().blamed == [target.name]
