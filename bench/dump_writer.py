"""Write one rank of a dump in msprobe's format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# The target is the golden plus slight noise. One output, this far into the run, is this many times too large.
FAULT_AT = 0.7
FAULT_GAIN = 3.0


class DumpWriter:
    """dump.json is streamed, so memory does not grow with the tensor records."""

    def __init__(self, root: Path, task: str) -> None:
        self.folder = root / "step0" / "rank0"
        self.tensor_folder = self.folder / "dump_tensor_data"
        self._names_by_site: dict[int, list[str]] = {}
        self._parents: dict[str, str | None] = {}
        (self.tensor_folder if task == "tensor" else self.folder).mkdir(parents=True)
        data_dir = f"/home/user/{root.name}/step0/rank0/dump_tensor_data" if task == "tensor" else None
        head = {"task": task, "level": "mix", "framework": "pytorch", "dump_data_dir": data_dir}
        self._file = (self.folder / "dump.json").open("w")
        self._file.write(json.dumps(head, indent=1)[:-2] + ',\n "data": {')

    def add(self, name: str, record: Record, parent: str | None, site: int | None) -> None:
        """`site` numbers the calling line. Backward records have none."""
        body = json.dumps(record, indent=1).replace("\n", "\n  ")
        self._file.write(f"{',' if self._parents else ''}\n  {json.dumps(name)}: {body}")
        self._parents[name] = parent
        if site is not None:
            self._names_by_site.setdefault(site, []).append(name)

    def close(self) -> None:
        self._file.write("\n }\n}")
        self._file.close()
        stacks = {str(i): [names, _frames(site)] for i, (site, names) in enumerate(self._names_by_site.items())}
        (self.folder / "stack.json").write_text(json.dumps(stacks, indent=1))
        (self.folder / "construct.json").write_text(json.dumps(self._parents, indent=1))


def tensor_record(dtype: str, shape: Sequence[int], statistics: Sequence[float | None], grad: bool) -> Record:
    named = dict(zip(("Max", "Min", "Mean", "Norm"), statistics, strict=True))
    return {"type": "torch.Tensor", "dtype": f"torch.{dtype}", "shape": list(shape), **named, "requires_grad": grad}


def _frames(site: int) -> list[str]:
    module = "/home/user/venv/lib/python3.11/site-packages/torch/nn/modules/module.py"
    frames = []
    for depth in range(4 + site % 5):
        line = 40 + 7 * site if depth == 0 else 300 + 50 * depth
        frames.append(f"File /home/user/llm/modeling.py, line {line}, in forward, \n x = self.block{depth}(x)")
        frames.append(f"File {module}, line 1879, in _call_impl, \n return inner()")
    return [*frames, "File /home/user/llm/train.py, line 88, in <module>, \n loss = model(**batch).loss"]
