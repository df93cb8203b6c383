"""Lists the objects of a PyTorch HDF5 dump, and copies out the datasets that cannot be read in place."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import opdiff_helper

MAX_NESTING = 100
FILES: dict[str, Any] = {}


def joined(numbers: Any) -> str:
    array = np.ravel(numbers)
    return ",".join(map(str, array)) if array.dtype.kind in "iu" else ""


def offset(dataset: Any) -> str:
    """Where the elements lie in the file, if they follow each other there as NumPy would store them."""
    plain = dataset.dtype.kind in "biufc" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    return str(dataset.id.get_offset() or "") if plain and not dataset.external else ""


def record(path: str, item: Any) -> list[str]:
    attributes = [joined(item.attrs.get(key, ())) for key in ("Type", "DeviceType", "Stride")]
    if isinstance(item, h5py.Dataset) and item.shape is not None:
        return [path, *attributes, item.dtype.str, joined(item.shape), offset(item)]
    return [path, *attributes, "", "", ""]


def walk(group: Any, path: str, seen: set[Any]) -> Iterator[str]:
    """Enters each group once: with two ways into each of many, the paths would have no end in practice."""
    seen.add(group.id)
    depth = path.count("/")
    for name in sorted(group):
        # Any other link could lead to any other file.
        item: Any = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        enters = isinstance(item, h5py.Group) and (depth < 3 or len(item.attrs) == 0)
        if item is None or (enters and (item.id in seen or depth >= MAX_NESTING)):
            yield from (f"{path}/{name}", "", "", "", "link", "", "")
            continue
        yield from record(f"{path}/{name}", item)
        if enters:
            yield from walk(item, f"{path}/{name}", seen)


def list_objects(file: str) -> list[str]:
    """Seven texts for each: its path; its attributes Type, DeviceType and Stride; its dtype, shape and offset."""
    try:
        root = FILES[file] = h5py.File(file, "r")
        return list(walk(root, "", set()))
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise opdiff_helper.Refusal(f"{file}: h5py cannot read it: {error}; copy or dump it again") from error


def is_whole(dataset: Any) -> bool:
    if dataset.chunks is None:
        return bool(dataset.id.get_storage_size() >= dataset.nbytes)
    chunks = math.prod(-(-size // dataset.chunks[axis]) for axis, size in enumerate(dataset.shape))
    return bool(dataset.id.get_num_chunks() >= chunks)


def copy_out(file: str, path: str, copy: str) -> None:
    """Writes the elements in C order, a chunk at a time."""
    dataset = FILES[file][path]
    if dataset.external or dataset.is_virtual or not is_whole(dataset):
        raise opdiff_helper.Refusal(f"{file}: does not hold all the elements of {path}; dump it again")
    try:
        # A full disk would kill us while we write through a mapping, so the room is taken first.
        with open(copy, "wb") as out:
            os.posix_fallocate(out.fileno(), 0, dataset.nbytes)
    except OSError as error:
        raise opdiff_helper.Refusal(f"{copy}: {error.strerror}; set TMPDIR to a folder with more room") from error
    try:
        for part in dataset.iter_chunks() if dataset.chunks else [...]:
            np.memmap(copy, dataset.dtype, "r+", shape=dataset.shape or (1,))[part] = dataset[part]
    except OSError as error:
        raise opdiff_helper.Refusal(f"{file}: cannot copy out {path}: {error}; dump it again") from error


opdiff_helper.serve(list_objects, copy_out)
