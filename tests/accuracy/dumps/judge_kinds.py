"""Builders of dumps that put the judge's rules to the test, one for each kind of case."""

import re

import numpy as np
from dumps import call, module, noise
from kinds import NO_PASS, f32, half, pair
from tensor_files import bfloat16

FUNCTIONS = {"cumsum": lambda x: np.cumsum(x, 1), "roll": lambda x: np.roll(x, 1, 1)}
ARGUMENTS = {"roll": [1, 1]}


def unwritten(like, buffer, bad):
    """A buffer that nothing has written: by chance zero in the target, and not in the golden."""
    junk = np.zeros_like(like) if bad else noise(*like.shape, seed=7)
    if buffer == "copy_":
        return [call("Tensor.copy_", [junk, like], [like])]
    return [call("Torch." + buffer, [like] if buffer.endswith("_like") else list(like.shape), [junk])] if buffer else []


def zero_kernel(name, shape, api, buffer, fault=True):
    def run(bad):
        x = noise(*shape)
        y = np.zeros_like(x) if bad and fault else FUNCTIONS[api](x)
        return [
            *unwritten(x, buffer, bad),
            call("Torch.relu", [x], [np.maximum(x, 0)]),
            call("Torch." + api, [x, 1], [y]),
            call("Torch.tanh", [y], [np.tanh(y)]),
        ]

    why = (f"{api} returns zeros" if fault else "Nothing is wrong") + (
        f", after an unwritten buffer of {buffer} that is zero in the target alone." if buffer else "."
    )
    pair(name, run(True), run(False), [api] if fault else [], why)


def zero_weight(name, shape, path, buffer):
    def run(bad):
        x, w, b = noise(16, shape[1]), noise(*shape, seed=1) / 6, noise(shape[0], seed=3)
        used = np.zeros_like(w) if bad else w
        return [
            *unwritten(noise(*shape, seed=4), buffer, bad),
            module(path + ".Linear", [x], [x @ used.T + b], parameters={"weight": used, "bias": b}),
        ]

    why = "A weight is all zeros" + (
        f", after an unwritten buffer of {buffer} of its size that is zero in the target alone." if buffer else "."
    )
    pair(name, run(True), run(False), [re.escape(path + ".Linear")], why)


def scaled_weights(name, size, factors):
    """A chain of linear layers. `factors` maps each one's name to what its weight is multiplied by."""

    def run(bad):
        x, ops = noise(16, size), []
        for n, (path, factor) in enumerate(factors.items()):
            w = noise(size, size, seed=n + 1) / 6 * f32(factor if bad else 1)
            ops.append(module(path + ".Linear", [x], [x @ w.T], parameters={"weight": w}))
            x = x @ w.T
        return ops

    wrong = {path: factor for path, factor in factors.items() if factor != 1}
    why = f"Unrelated weights of one size are multiplied by {' and '.join(map(str, wrong.values()))}, "
    why += "and each is a fault of its own."
    pair(name, run(True), run(False), [rf"\.{re.escape(path)}\.Linear" for path in wrong], why)


def rounded(narrow):
    return bfloat16 if narrow else lambda values: np.asarray(values, f32)


def values(t):
    return getattr(t, "values", t)


def after_choice(name, shape, scores, api, factor):
    """`scores` are the golden's and the target's, whose two best are a near tie that rounding tips."""

    def run(bad):
        cast, table, chosen = rounded(bad), noise(*shape), np.array([[np.argmax(scores[bad])]])
        row = cast(table[chosen[0]])
        return [
            call("Torch.topk", [cast([scores[bad]]), 1], [cast(np.take(scores[bad], chosen)), chosen]),
            call("Torch.index_select", [cast(table), 0, chosen], [row]),
            call("Torch." + api, [row, 1], [cast(FUNCTIONS[api](values(row)) * (factor if bad else 1))]),
        ]

    if factor == 1:
        pair(
            name,
            run(True),
            run(False),
            [],
            "Rounding tips a top-k, and all that follows is right for the row that was chosen.",
            ["rounding", "incomplete"],
        )
    else:
        pair(
            name,
            run(True),
            run(False),
            None,
            f"After a top-k that rounding tipped, {api} multiplies by {factor}, which must not pass.",
            NO_PASS,
        )


def staircase(name, shape, api, count, factor):
    def run(bad):
        cast, ops = rounded(bad), []
        x = cast(noise(*shape))
        for n in range(count):
            y = cast(FUNCTIONS[api](values(x)) * (factor if bad else 1))
            ops.append(call("Torch." + api, [x, *ARGUMENTS[api]], [y], number=n))
            x = y
        return ops

    if factor == 1:
        pair(name, run(True), run(False), [], f"{count} healthy bfloat16 operators.")
    else:
        why = f"Each of {count} bfloat16 operators is {abs(factor - 1):.1%} wrong, "
        why += f"which adds up to about {abs(factor**count - 1):.0%} and must not pass."
        pair(name, run(True), run(False), None, why, NO_PASS)


def after_narrow(name, shape, api, factor, narrow):
    """`narrow` is the dtype of an unrelated small tensor that both runs compute first, or None."""

    def run(bad):
        x, u, cast = noise(*shape), noise(4, 4, seed=5), bfloat16 if narrow == "bfloat16" else half
        first = [call("Torch.neg", [cast(u)], [cast(-u)])] if narrow else []
        return [*first, call("Torch." + api, [x, 1], [FUNCTIONS[api](x) * f32(factor if bad else 1)])]

    why = (
        f"A float32 {api} is "
        + ("right" if factor == 1 else f"{abs(factor - 1):.1%} wrong")
        + (f", after an unrelated {narrow} tensor." if narrow else ".")
    )
    pair(name, run(True), run(False), [] if factor == 1 else [api], why)
