"""Tensors that a Python program holds."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import opdiff
from bench.paths.rows import Baseline, Row, Rows, cpu, program, sized


def _assertion(check: Callable[..., object], target: Any, golden: Any, repeats: int = 1) -> float:
    def job() -> None:
        with contextlib.suppress(AssertionError):
            check(target, golden)

    return cpu(job, repeats)


def _beside_torch(name: str, check: Callable[..., object], target: Any, golden: Any, repeats: int = 1) -> Row:
    theirs = Baseline("torch.testing", _assertion(torch.testing.assert_close, target, golden, repeats))
    return Row(name, _assertion(check, target, golden, repeats), theirs, 0.5)


def startup() -> Iterator[tuple[Row, Row]]:
    numpy = Baseline("import numpy", program(sys.executable, "-c", "import numpy"))
    rows = [Row("import opdiff", program(sys.executable, "-c", "import opdiff"), numpy, 2)]
    golden = torch.randn(16)
    for check in opdiff.assert_close, opdiff.compare:
        rows.append(_beside_torch(f"{check.__name__}, 16 elements", check, golden * (1 + 1e-7), golden, 500))
    return zip(rows, rows, strict=True)


@sized(20_000_000)
def memory(count: int) -> Rows:
    golden = torch.randn(count // 1000, 1000)
    target = golden * (1 + 1e-7)
    yield _beside_torch(f"assert_close, {count:,} elements", opdiff.assert_close, target, golden)
    yield _beside_torch("  compare", opdiff.compare, target, golden)
    yield _beside_torch("  that fails", opdiff.assert_close, golden + torch.randn_like(golden), golden)
    pairs = [torch.view_as_complex(side.view(-1, 2)) for side in (target, golden)]
    yield _beside_torch("  as complex64", opdiff.assert_close, *pairs)
    views = [side.numpy()[::-1] for side in (target, golden)]
    allclose = Baseline("np.allclose", _assertion(np.allclose, *views))
    yield Row("  as a reversed NumPy view", _assertion(opdiff.assert_close, *views), allclose, 0.5)
