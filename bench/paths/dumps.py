"""What other tools write. The dumps are synthetic, and those of one pair differ only by rounding."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint
from kernel_dumps import Atb, TorchAir
from sglang_dumps import Dumper

from bench.checkpoint_files import Llama, gptq, rounded, with_parts
from bench.paths.rows import Baseline, Row, Rows, both_ways, command, cpu, sized


def _beside_reading(name: str, target: str = "target", golden: str = "golden") -> Rows:
    """No script could do less than to read each file and to sum its bytes."""
    files = [path for side in map(Path, (target, golden)) for path in (side, *side.rglob("*")) if path.is_file()]
    reading = cpu(lambda: [np.fromfile(file, np.uint8).sum(dtype=np.uint32) for file in files])
    return both_ways(name, target, golden, Baseline("NumPy sums the files", reading), 3)


def _sides(count: int, *shape: int) -> dict[str, list[Any]]:
    golden = list(np.random.default_rng(0).standard_normal((count, *shape), np.float32))
    return {"target": [values.astype(np.float16) for values in golden], "golden": golden}


def _write_statistics(folder: str, count: int, kinds: list[str], seed: int) -> None:
    random, calls, data = np.random.default_rng(seed), dict.fromkeys(kinds, -1), {}
    for kind, size, mean in zip(
        random.choice(kinds, count), random.integers(1, 9, count), random.random(count), strict=True
    ):
        calls[kind] += 1
        value = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [int(size), 4]}
        value |= {"Max": 2 + mean, "Min": -mean, "Mean": mean, "Norm": 9 * mean}
        data[f"Torch.{kind}.{calls[kind]}.forward"] = {"input_args": [value], "input_kwargs": {}, "output": [value]}
    Path(folder).mkdir()
    dump = {"task": "statistics", "level": "L1", "framework": "pytorch", "data": data}
    Path(folder, "dump.json").write_text(json.dumps(dump), encoding="utf-8")


@sized(30_000)
def unaligned(count: int) -> Rows:
    _write_statistics("golden", count, ["add", "mul", "tanh", "exp"], 0)
    _write_statistics("alike", count, ["add", "mul", "tanh", "exp"], 1)
    _write_statistics("other", count, ["sin", "cos", "log", "abs"], 1)
    aligned = Baseline("an aligned pair", command("golden", "golden"))
    yield Row(f"unrelated runs, {count:,} calls of the same kinds", command("alike", "golden", status=2), aligned, 3)
    yield Row("  of other kinds", command("other", "golden", status=2), aligned, 3)


@sized(200)
def atb(layers: int) -> Rows:
    Atb("target", layers=layers)
    Atb("golden", "float32", layers=layers)
    return _beside_reading(f"ATB, {layers} layers")


@sized(1_000)
def torchair(blocks: int) -> Rows:
    model = TorchAir(blocks)
    # The square in each block would overflow float16 within a few of them.
    model.ops = [(*op[:4], np.minimum) if op[1] == "Mul" else op for op in model.ops]
    inputs = model.inputs(0)
    model.inputs = lambda _: {name: values / 2 for name, values in inputs.items()}
    return _beside_reading(f"TorchAir, {4 * blocks:,} nodes", model.ge(), model.fx())


@sized(5_000)
def mindspore(count: int) -> Rows:
    for side, tensors in _sides(count, 32, 64).items():
        folder = Path(side, "rank_0/Net/0/0")
        folder.mkdir(parents=True)
        for i, values in enumerate(tensors):
            for role, each in ("input", tensors[max(i - 1, 0)]), ("output", values):
                np.save(
                    folder / f"Custom.Default_Custom-op{i}.0.0.{1_700_000_000_000_000 + i}.{role}.0.DefaultFormat.npy",
                    each,
                )
    return _beside_reading(f"MindSpore, {count:,} kernels")


@sized(5_000)
def sglang(count: int) -> Rows:
    for side, tensors in _sides(count, 32, 64).items():
        dumper = Dumper(side)
        for i, values in enumerate(tensors):
            dumper.dump("hidden", values, layer_id=i)
    return _beside_reading(f"SGLang, {count:,} tensors")


@sized(1_000)
def polygraphy(count: int) -> Rows:
    def encoded(values: Any) -> dict[str, Any]:
        np.save(buffer := io.BytesIO(), values)
        return {"values": {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}}

    for side, tensors in _sides(count, 64, 256).items():
        runner = [side, [{"outputs": {f"y{i}": encoded(values) for i, values in enumerate(tensors)}}]]
        Path(f"{side}.json").write_text(json.dumps({"lst": [runner], "polygraphy_class": "RunResults"}), "utf-8")
    return _beside_reading(f"Polygraphy, {count:,} outputs", "target.json", "golden.json")


@sized(40)
def quantized(layers: int) -> Rows:
    model = Llama(layers, hidden_size=512, intermediate_size=1536)
    model.save("golden", model.weights())
    model.save_gguf("model.gguf", model.for_llama_cpp(model.weights()), "Q4_K")
    parts = with_parts(model.weights(), lambda _, matrix: gptq(*rounded(matrix)))
    model.save("gptq", parts, quantization_config={"quant_method": "gptq", "group_size": 128})
    yield from _beside_reading(f"GGUF in Q4_K, {layers} layers", "model.gguf")
    yield from _beside_reading(f"GPTQ, {layers} layers", "gptq")


@sized(2_000)
def distributed(count: int) -> Rows:
    for side, tensors in _sides(count, 128, 128).items():
        state = {f"layers.{i}.weight": torch.from_numpy(values) for i, values in enumerate(tensors)}
        torch.distributed.checkpoint.save(state, checkpoint_id=side, no_dist=True)
    return _beside_reading(f"a distributed checkpoint, {count:,} keys")
