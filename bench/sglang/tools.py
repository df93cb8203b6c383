"""Imports SGLang's debugging tools without its server, which needs a GPU's libraries, and runs the comparator.

The tools run unchanged. What they import of the server is replaced by empty classes, as they use it only to recognise
its objects and to be configured over HTTP.
"""

import importlib
import importlib.util
import runpy
import sys
from types import ModuleType
from typing import Any

_OF_THE_SERVER = {
    "managers.io_struct": ["sock_recv", "sock_send", "wrap_as_pickle"],
    "runtime_context": ["get_parallel", "get_server_args", "get_serving"],
    "utils": ["get_device"],
    "distributed": [],
    "layers": ["dp_attention"],
    "layers.logits_processor": ["LogitsProcessorOutput"],
    "layers.layer_boundary.output": ["UnreducedOutput"],
    "layers.layer_boundary.residual.stream": ["OwedOutput"],
    "model_executor.forward_batch_info": ["ForwardBatch", "PPProxyTensors"],
}


def load(name: str) -> Any:
    """A module of sglang.srt."""
    if "sglang" not in sys.modules:
        spec = importlib.util.find_spec("sglang")
        if spec is None or not spec.submodule_search_locations:
            sys.exit("sglang is not installed; run ./dev bench sglang")
        root = spec.submodule_search_locations[0]
        for package, folder in ("sglang", root), ("sglang.srt", f"{root}/srt"):
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [folder]
        for path, names in _OF_THE_SERVER.items():
            module = sys.modules[f"sglang.srt.{path}"] = ModuleType(path)
            vars(module).update({member: type(member, (), {}) for member in names})
    return importlib.import_module(f"sglang.srt.{name}")


if __name__ == "__main__":
    load("debug_utils")
    runpy.run_module("sglang.srt.debug_utils.comparator", run_name="__main__")
