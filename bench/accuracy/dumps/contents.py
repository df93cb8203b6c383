"""One step of a dump, whether msprobe or opdiff.record wrote it."""

import importlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench.accuracy.cases import INDEX_FILES

_INPUT_KEYS = ("input_args", "input_kwargs", "input")


@dataclass(frozen=True)
class Record:
    """Tensors are given by name."""

    parent: str
    inputs: list[str]
    outputs: list[str]


class Contents:
    def __init__(self, index: Path) -> None:
        self._folder = index.parent
        self._stored: dict[str, dict[str, Any]] = {}
        content = json.loads(index.read_text())
        recorded = index.name == INDEX_FILES["opdiff"]
        self.records = self._of_recording(content["records"]) if recorded else self._of_dump(content["data"])

    def load(self, name: str) -> torch.Tensor:
        if (value := self._stored.get(name)) is None:
            return torch.load(self._folder / "dump_tensor_data" / name, weights_only=True, mmap=True).detach()
        folder = self._folder.parents[1] / f"step{value['step']}/rank0" if "step" in value else self._folder
        with importlib.import_module("safetensors").safe_open(folder / value["file"], "pt") as file:
            return file.get_tensor(value["key"]).reshape(value["shape"])

    def _of_recording(self, records: dict[str, Any]) -> dict[str, Record]:
        def tensors(op: str, role: str) -> list[str]:
            values = {f"{op}.{role}.{slot}": v for slot, v in records[op].get(role, {}).items() if v and "file" in v}
            self._stored.update(values)
            return list(values)

        return {
            op: Record(r.get("parent", ""), tensors(op, "input"), tensors(op, "output")) for op, r in records.items()
        }

    def _of_dump(self, records: dict[str, Any]) -> dict[str, Record]:
        parents = json.loads((self._folder / "construct.json").read_text())
        return {
            op: Record(
                parents.get(op) or "",
                list(_tensor_files([record.get(key) for key in _INPUT_KEYS])),
                list(_tensor_files(record if ".parameters_grad" in op else record.get("output"))),
            )
            for op, record in records.items()
        }


def _tensor_files(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "data_name" in part:
        yield part["data_name"]
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _tensor_files(child)
