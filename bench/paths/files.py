"""Checkpoints and other files of loose tensors."""

from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

import opdiff
from bench.paths.rows import Baseline, Row, Rows, both_ways, command, cpu, sized

_RANDOM = np.random.default_rng(0)
_GOLDEN, _HEALTHY, _WRONG = "golden.safetensors", "healthy.safetensors", "wrong.safetensors"


def _weights(count: int, width: int) -> dict[str, Any]:
    return {f"layers.{i}.weight": _RANDOM.standard_normal((width, width), np.float32) for i in range(count)}


def _errors(target: Any, golden: Any) -> list[Any]:
    return [np.linalg.norm(target[key] - (right := golden[key])) / np.linalg.norm(right) for key in golden]


@sized(50_000)
def keys(count: int) -> Rows:
    golden = _weights(count, 8)
    save_file(golden, _GOLDEN)
    save_file(_weights(count, 8), _WRONG)
    save_file({key: value.astype(np.float16) for key, value in golden.items()}, _HEALTHY)
    script = Baseline("a NumPy script", cpu(lambda: _errors(load_file(_WRONG), load_file(_GOLDEN))))
    healthy, in_python = both_ways(f"checkpoint, {count:,} keys, healthy", _HEALTHY, _GOLDEN, script, 0.25)
    yield from (healthy, in_python)
    patterns = [word for i in range(100) for word in ("--ignore", f"*.{i}.w*t")]
    yield Row("  with 100 --ignore", command(_HEALTHY, _GOLDEN, *patterns), Baseline("none", healthy.seconds), 1.3)
    yield Row("  all differ", command(_WRONG, _GOLDEN, status=1), script, 0.5)
    yield Row("  all differ, with -o", command(_WRONG, _GOLDEN, "-o", "out", status=1), script, 1)
    loading = Baseline("safetensors' load", cpu(lambda: load_file(_GOLDEN)))
    yield Row("  show", command("show", _GOLDEN), loading, 1)
    yield Row("  load", cpu(lambda: dict(opdiff.load(_GOLDEN))), loading, 1)


@sized(40)
def weights(count: int) -> Rows:
    golden, noise = _weights(count, 1024), _weights(count, 1024)
    save_file(golden, _GOLDEN)
    save_file({key: value + noise[key] for key, value in golden.items()}, _WRONG)
    save_file({key: value * np.float32(1 + 1e-7) for key, value in golden.items()}, _HEALTHY)
    torch.save({key: torch.from_numpy(value) for key, value in golden.items()}, "golden.pt")
    healthy = Baseline("a healthy pair", command(_HEALTHY, _GOLDEN))
    yield from both_ways(f"checkpoint, {count} x 4 MB, all differ", _WRONG, _GOLDEN, healthy, 3, status=1)
    loading = Baseline("torch.load", cpu(lambda: torch.load("golden.pt")))
    yield Row("  load as .pt", cpu(lambda: dict(opdiff.load("golden.pt"))), loading, 1)

    def script() -> None:
        for key, value in load_file(_GOLDEN).items():
            np.save(f"{key}.npy", value)

    yield Row("  convert", command("convert", _GOLDEN, "-o", "arrays"), Baseline("a NumPy script", cpu(script)), 1)


@sized(4_000)
def compressed(rows: int) -> Rows:
    golden = _RANDOM.standard_normal((rows, 1000), np.float32).round(1)
    np.savez_compressed("golden.npz", a=golden)
    np.savez_compressed("wrong.npz", a=golden[::-1])
    script = Baseline("a NumPy script", cpu(lambda: _errors(np.load("wrong.npz"), np.load("golden.npz"))))
    yield Row(f"deflated npz, {rows:,} x 1,000, equal", command("golden.npz", "golden.npz"), script, 0.6)
    yield Row("  differs, with -o", command("wrong.npz", "golden.npz", "-o", "out", status=1), script, 2)
