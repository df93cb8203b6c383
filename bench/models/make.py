"""Download the model, convert it with ONNX Runtime's own tools, and plant a fault in a twin of each form."""

import importlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers import float16

from bench.models.cases import CASES, GOLDEN, INPUTS

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_SENTENCES = [
    "The model gives wrong answers on the new chip, though it passed every test on the old one.",
    "Which of its operators introduces the error?",
]
_TOKENS = 32


def _download(name: str) -> str:
    return str(importlib.import_module("huggingface_hub").hf_hub_download(_REPOSITORY, name))


def _write_inputs(path: Path) -> None:
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(_download("tokenizer.json"))
    tokenizer.enable_padding(length=_TOKENS)
    rows = tokenizer.encode_batch(_SENTENCES)
    np.savez(
        path,
        input_ids=np.array([row.ids for row in rows], np.int64),
        attention_mask=np.array([row.attention_mask for row in rows], np.int64),
        token_type_ids=np.array([row.type_ids for row in rows], np.int64),
    )


def _optimize(golden: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(str(golden), options, providers=["CPUExecutionProvider"])


def _halve(golden: Path, target: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(golden), keep_io_types=True), target)


def _quantize(golden: Path, target: Path) -> None:
    # The settings of the int8 model that is published beside this one.
    quantization.quantize_dynamic(golden, target, per_channel=True, reduce_range=True)


def _edit_weight(model: Any, name: str, edit: Callable[[Any], Any]) -> None:
    (weight,) = (weight for weight in model.graph.initializer if weight.name == name)
    weight.CopyFrom(onnx.numpy_helper.from_array(edit(onnx.numpy_helper.to_array(weight)), name))


def _raise_epsilon(model: Any, culprit: Any) -> None:
    gain = culprit.name.removesuffix("Add").strip("/").replace("/", ".") + ".weight"
    (node,) = (node for node in model.graph.node if gain in node.input)
    (epsilon,) = (attribute for attribute in node.attribute if attribute.name == "epsilon")
    epsilon.f = 0.1


def _transpose_weight(model: Any, culprit: Any) -> None:
    _edit_weight(model, culprit.input[1], lambda weight: weight.T)


def _double_scale(model: Any, culprit: Any) -> None:
    _edit_weight(model, culprit.input[1] + "_scale", lambda scale: 2 * scale)


_FORMS = {
    "optimized": (_optimize, _raise_epsilon),
    "float16": (_halve, _transpose_weight),
    "int8": (_quantize, _double_scale),
}


def make_models(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    golden = folder / GOLDEN
    shutil.copyfile(_download("onnx/model.onnx"), golden)
    nodes = {node.name: node for node in onnx.load(golden).graph.node}
    for case in CASES:
        convert, plant = _FORMS[case.form]
        if case.fault:
            model = onnx.load(folder / f"{case.form}.onnx")
            plant(model, nodes[case.culprit])
            onnx.save(model, case.target(folder))
        else:
            convert(golden, case.target(folder))
    _write_inputs(folder / INPUTS)  # Last, since it marks the folder as whole.


if __name__ == "__main__":
    make_models(Path(sys.argv[1]))
