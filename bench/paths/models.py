"""Models that opdiff runs itself, and two implementations of one model."""

import copy
import sys
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from engine import Engine
from onnx import TensorProto, helper, numpy_helper
from transformers import LlamaConfig, LlamaForCausalLM

import opdiff
from bench.paths.recordings import record
from bench.paths.rows import Baseline, Row, Rows, both_ways, command, cpu, program, sized

_RUN_BOTH = """
import numpy, onnxruntime
for path in "target.onnx", "golden.onnx":
    onnxruntime.InferenceSession(path).run(None, {"x": numpy.ones((4, 16), "f")})
"""


def _write_chain(path: str, count: int, dtype: Any = np.float32, faulty: bool = False) -> None:
    random, weights = np.random.default_rng(0), []
    nodes = [helper.make_node("Cast", ["x"], ["a-1"], "enter", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))]
    for i in range(count // 3):
        weight = random.standard_normal((16, 16)) * 0.02 * (2 if faulty and i == 1 else 1)
        weights.append(numpy_helper.from_array(weight.astype(dtype), f"w{i}"))
        nodes += [
            helper.make_node("MatMul", [f"a{i - 1}", f"w{i}"], [f"m{i}"], f"matmul{i}"),
            helper.make_node("Sin", [f"m{i}"], [f"s{i}"], f"sin{i}"),
            helper.make_node("Add", [f"s{i}", f"a{i - 1}"], [f"a{i}"], f"add{i}"),
        ]
    nodes.append(helper.make_node("Cast", nodes[-1].output, ["y"], "leave", to=TensorProto.FLOAT))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 16])] for name in "xy"]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


@sized(5_000)
def onnx_models(count: int) -> Rows:
    _write_chain("golden.onnx", count)
    cases = (
        (f"ONNX, {count:,} nodes, equal", np.float32, 0),
        ("  one fault", np.float32, 1),
        ("  float16", np.float16, 0),
    )
    for name, dtype, faults in cases:
        _write_chain("target.onnx", count, dtype, faults > 0)
        running = Baseline("running both", program(sys.executable, "-c", _RUN_BOTH))
        yield Row(name, command("target.onnx", "golden.onnx", status=faults), running, 3)


def _llamas(layers: int, width: int) -> tuple[Any, Any]:
    """One model in bfloat16, and in float32."""
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": width // 32}
    golden = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=1000, num_hidden_layers=layers)).eval()
    narrow = copy.deepcopy(golden.requires_grad_(False)).bfloat16()
    narrow.model.rotary_emb = golden.model.rotary_emb
    return narrow, golden


@sized(30)
def lockstep(layers: int) -> Rows:
    (target, golden), ids = _llamas(layers, 512), torch.randint(1000, (1, 128))
    plain = Baseline("a forward pass", cpu(partial(golden, ids)))
    record(target, "target", lambda model: model(ids))
    yield Row(f"lockstep, {layers} layers, 128 tokens", cpu(partial(opdiff.compare, "target", golden)), plain, 4)
    yield Row("  check, with no golden", cpu(partial(opdiff.check, target, ids)), plain, 8)


@sized(300)
def ports(layers: int) -> Rows:
    (target, golden), ids = _llamas(layers, 128), torch.randint(1000, (64,))
    for folder, model in ("target", target), ("golden", golden):
        record(model, folder, lambda model: model(ids[None], use_cache=False))
    record(Engine(target, has_bug=False), "port", lambda model: model(ids, positions=torch.arange(len(ids))))
    named = Baseline("equal names", command("target", "golden"))
    yield from both_ways(f"a port paired by content, {layers} layers", "port", "golden", named, 3)


@sized(1_000)
def taps(layers: int) -> Rows:
    torch.manual_seed(0)
    golden = torch.nn.Sequential(*(torch.nn.Linear(128, 128, bias=False) for _ in range(layers))).requires_grad_(False)
    matrices = [torch.nn.init.orthogonal_(layer.weight).numpy().T for layer in golden]
    tokens = torch.randn(64, 128)

    def port(keep: Any) -> None:
        x = keep("input", tokens.numpy())
        for number, matrix in enumerate(matrices):
            x = keep(f"h{number}", x @ matrix)

    def save(name: str, x: Any) -> Any:
        np.save(name, x)
        return x

    saving = Baseline("np.save", cpu(partial(port, save)))
    yield Row(f"record {layers:,} taps", cpu(partial(record, None, "port", lambda _: port(opdiff.tap))), saving, 2)
    for folder in "target", "golden":
        record(golden, folder, lambda model: model(tokens))
    named = Baseline("equal names", command("target", "golden"))
    yield from both_ways("  compare with modules", "port", "golden", named, 3)
