"""What a user would write in place of msprobe: json.load, torch.load and msprobe's metrics, on all cores.

    python -m bench.plain_script TARGET GOLDEN TABLE

It pairs by name and checks nothing. It is written to be fast: float32 arithmetic, and a process for each core.
"""

import csv
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

STATISTICS = ("Max", "Min", "Mean", "Norm")
METRICS = ("Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr", "One Thousandth Err Ratio", "Five Thousandths Err Ratio")


def tensors_in(node: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict) and "shape" in node:
        yield name, node
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from tensors_in(child, f"{name}.{key}")


def read_dump(folder: Path) -> dict[str, dict[str, Any]]:
    return dict(tensors_in(json.loads((folder / "dump.json").read_text())["data"], ""))


def metrics(target_file: Path, golden_file: Path) -> list[float]:
    import torch

    target, golden = (torch.load(file, mmap=True).flatten().float() for file in (target_file, golden_file))
    error = (target - golden).abs_()
    relative = error / golden.abs().clamp_min_(torch.finfo(torch.float32).eps)
    cosine = torch.dot(target, golden) / (torch.dot(target, target) * torch.dot(golden, golden)).sqrt()
    shares = [torch.count_nonzero(relative < limit) / len(golden) for limit in (0.001, 0.005)]
    return [float(value) for value in (cosine, error.norm(), error.max(), relative.max(), *shares)]


def compare_tensors(pairs: list[tuple[Path, Path]]) -> list[list[float]]:
    import torch  # A dump of statistics need not wait for this.

    torch.set_num_threads(1)
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        return pool.starmap(metrics, pairs, chunksize=1 + len(pairs) // (50 * cores))


def main() -> None:
    folders = [Path(word, "rank0") for word in sys.argv[1:3]]
    target, golden = (read_dump(folder) for folder in folders)
    names = [name for name in target if name in golden]
    with Path(sys.argv[3]).open("w", newline="") as file:
        table = csv.writer(file)
        if "data_name" in target[names[0]]:
            ours, theirs = (folder / "dump_tensor_data" for folder in folders)
            pairs = [(ours / target[name]["data_name"], theirs / golden[name]["data_name"]) for name in names]
            table.writerow(["Name", *METRICS])
            table.writerows([name, *row] for name, row in zip(names, compare_tensors(pairs), strict=True))
        else:
            table.writerow(["Name", *(f"{key} {kind}" for key in STATISTICS for kind in ("diff", "relative"))])
            for name in names:
                sides = [(target[name][key] or 0, golden[name][key] or 0) for key in STATISTICS]
                table.writerow([name, *(cell for a, b in sides for cell in (a - b, abs(a - b) / (abs(b) or 1)))])


if __name__ == "__main__":
    main()
