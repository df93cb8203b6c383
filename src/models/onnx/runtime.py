"""Runs ONNX models with ONNX Runtime. Tensors come and go as raw bytes in files, described by ONNX's type numbers."""

from __future__ import annotations

import ctypes
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

# Its usage reports start on import, and write to the home folder.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# NumPy multiplies nothing here, but would start a thread for each core, and each would spin for a while.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnxruntime as ort
from opdiff_helper import Refusal, serve

NUMPY_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
NUMPY_TYPES.update({12: "u4", 13: "u8"})
BFLOAT16 = 16
STRING = 8
LEVELS = {"none": "ORT_DISABLE_ALL", "basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED"}
LEVELS["all"] = "ORT_ENABLE_ALL"
sessions: list[Any] = []


def providers() -> list[str]:
    ort.set_default_logger_severity(3)
    return list(ort.get_available_providers())


def load(path: str, weights_folder: str, provider: str, level: str, save_as: str, threads: str) -> list[str]:
    """Replace the session. The reply is "loaded" and the providers in use, or "rejected" and the reason."""
    sessions.clear()
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[level])
    options.log_severity_level = 4
    options.intra_op_num_threads = int(threads)
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if save_as:
        options.optimized_model_filepath = save_as
        data = os.path.basename(save_as) + ".data"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data)
        options.add_session_config_entry("session.optimized_model_external_initializers_min_size_in_bytes", "4096")
    model: str | bytes = path
    if weights_folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", weights_folder)
        with open(path, "rb") as file:
            model = file.read()
    try:
        session = ort.InferenceSession(model, options, providers=[provider])
    except Exception as error:
        return ["rejected", str(error)]
    session.disable_fallback()
    sessions.append(session)
    return ["loaded", *session.get_providers()]


def defaults() -> Iterator[str]:
    """Yield the domain, name and first opset of each version of each operator, then how many attributes have a default.

    Those follow, each as a serialized AttributeProto.
    """
    for schema in ort.capi.onnxruntime_pybind11_state.get_all_operator_schema():
        values = [attribute._default_value for attribute in schema.attributes.values() if attribute._default_value]
        yield from (schema.domain, schema.name, str(schema.since_version), str(len(values)))
        yield from (value.decode("utf-8", "surrogateescape") for value in values)


def read(onnx_type: int, shape_text: str, file: io.BufferedReader, offset: int) -> Any:
    shape = [int(size) for size in shape_text.split()]
    dtype = NUMPY_TYPES.get(onnx_type, "u2" if onnx_type == BFLOAT16 else "u1")
    array = np.empty(shape, dtype)
    file.seek(offset)
    if file.readinto(array.reshape(-1).view("u1").data) != array.nbytes:
        raise Refusal(f"{file.name}: is cut short; do not clear the temporary folder while opdiff runs")
    if onnx_type in NUMPY_TYPES:
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, onnx_type)


def write(value: Any, file: BinaryIO) -> Iterator[str]:
    """Yield the type, shape, offset and size of a tensor; for anything else, type 0 and what it is."""
    if not value.has_value() or not value.is_tensor() or value.element_type() == STRING:
        yield from ("0", value.data_type() if value.has_value() else "an absent optional", "0", "0")
        return
    start, shape, onnx_type = file.tell(), value.shape(), value.element_type()
    if 0 not in shape:
        if onnx_type in NUMPY_TYPES:
            file.write(value.numpy().data)
        else:
            file.write(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()))
    yield from (str(onnx_type), " ".join(map(str, shape)), str(start), str(file.tell() - start))


def run(results: str, output_count: str, *words: str) -> list[str]:
    """`words` are the outputs' names, then five for each input. The reply is "ran" and four words for each output."""
    outputs, inputs = words[: int(output_count)], words[int(output_count) :]
    by_path: dict[str, list[tuple[str, str, str, str]]] = {}
    for at in range(0, len(inputs), 5):
        name, onnx_type, shape, path, offset = inputs[at : at + 5]
        by_path.setdefault(path, []).append((name, onnx_type, shape, offset))
    feeds = {}
    for path, described in by_path.items():
        with open(path, "rb") as source:
            for name, onnx_type, shape, offset in described:
                feeds[name] = read(int(onnx_type), shape, source, int(offset))
    try:
        values = sessions[0].run_with_ort_values(list(outputs), feeds)
    except Exception as error:
        return ["rejected", str(error)]
    try:
        with open(results, "wb") as file:
            return ["ran", *(word for value in values for word in write(value, file))]
    except OSError as error:
        raise Refusal(f"{results}: {error.strerror}; set TMPDIR to a folder with more room") from error


serve(providers, load, defaults, run)
