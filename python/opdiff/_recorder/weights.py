"""Puts a model back as it was, whatever its forward and backward passes wrote."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from opdiff._recorder.tensors import Unobserved, memory_of

# Those of a module's parameters, buffers, children and hooks.
_TABLES = [name for name, table in vars(torch.nn.Module()).items() if isinstance(table, (dict, set))]
_BLOCK_BYTES = 1 << 18
_SHARDED = ("FSDPModule", "FullyShardedDataParallel")


@contextmanager
def restoring(model: torch.nn.Module, scratch: Path | None) -> Iterator[None]:
    """Puts back the model, and every generator of random numbers. Without `scratch`, no weight may be written to."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in {weight.device for weight in (*model.parameters(), *model.buffers()) if not weight.is_cpu}:
            backend: Any = getattr(torch, device.type, None)
            if hasattr(backend, "get_rng_state"):
                undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        _preserve(model, scratch, undo)
        yield


def _preserve(model: torch.nn.Module, scratch: Path | None, undo: ExitStack) -> None:
    """Clears its gradients. Its weights wait in the file `scratch`, as a second copy may not fit in memory."""
    # FSDP swaps parameters in and out, and its own state says which are in. It runs on gathered copies of them.
    wrappers = [module for module in model.modules() if any(kind.__name__ in _SHARDED for kind in type(module).__mro__)]
    sharded = {id(module) for wrapper in wrappers for module in wrapper.modules()}
    gradients = {parameter: parameter.grad for parameter in model.parameters()}
    # One callback for each table would make so many objects that the collector would take longer than the model.
    tables: list[Any] = []
    classes = {}
    for module in model.modules():
        is_sharded = id(module) in sharded
        tables += [
            table for name in (["_buffers"] if is_sharded else _TABLES) if (table := vars(module).get(name)) is not None
        ]
        if not is_sharded:
            # A lazy module changes its class, and a cached table goes with attributes that say how long it is.
            classes[module] = type(module)
            tables.append(vars(module))
    contents = [
        (table.copy() if isinstance(table, (dict, set)) else dict(table.items())) if len(table) else ()
        for table in tables
    ]
    undo.callback(_restore_tables, tables, contents, classes, gradients)
    for parameter in gradients:
        parameter.grad = None
    if scratch is None:
        return
    members = [member for module in classes for member in (*module.parameters(recurse=False), *vars(module).values())]
    tensors = {id(member): member for member in (*model.buffers(), *members) if isinstance(member, torch.Tensor)}
    undo.callback(scratch.unlink, missing_ok=True)
    with scratch.open("wb") as file:
        for tensor in tensors.values():
            _preserve_tensor(tensor, file, undo)
    for module in wrappers:
        if hasattr(module, "reshard"):
            undo.callback(module.reshard)


def _restore_tables(
    tables: list[Any], contents: list[Any], classes: dict[torch.nn.Module, type], gradients: dict[Any, Any]
) -> None:
    for table, content in zip(tables, contents):
        if isinstance(table, (dict, set)):
            table.clear()
            table.update(content)
        else:  # That of a scripted module, whose names are fixed.
            for name in content:
                table[name] = content[name]
    for module, kind in classes.items():
        object.__setattr__(module, "__class__", kind)
    for parameter, gradient in gradients.items():
        parameter.grad = gradient


def _preserve_tensor(tensor: torch.Tensor, file: BinaryIO, undo: ExitStack) -> None:
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        _preserve_wrapper(tensor, file, undo)
        return
    with Unobserved():
        if tensor.is_meta and not torch.nn.parameter.is_lazy(tensor):
            return
        if tensor.is_leaf and not tensor.is_inference():
            undo.callback(setattr, tensor, "requires_grad", tensor.requires_grad)
        # Writes to this alias do not count as changes for autograd, and it keeps the storage and shape of today.
        data = tensor.data
        if data.layout != torch.strided or data.is_quantized or data.is_nested:
            undo.callback(_rebind, tensor, type(tensor), data.clone())
            return
        undo.callback(_rebind, tensor, type(tensor), data)
        if data.numel() and data.untyped_storage().nbytes():
            host, offset = _on_host(data), file.tell()
            file.write(memory_of(host))
            file.flush()  # If the disk is full, nothing must be restored from what is missing.
            undo.callback(_restore_elements, data, Path(file.name), offset)


def _preserve_wrapper(tensor: Any, file: BinaryIO, undo: ExitStack) -> None:
    if hasattr(tensor, "__tensor_flatten__"):
        for part in (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]):
            if isinstance(part, torch.Tensor):
                _preserve_tensor(part, file, undo)
    else:
        undo.callback(tensor.detach().copy_, tensor.detach().clone())


def _on_host(data: torch.Tensor) -> torch.Tensor:
    return data.cpu().resolve_conj().resolve_neg().contiguous()


def _rebind(tensor: torch.Tensor, kind: type[torch.Tensor], data: torch.Tensor) -> None:
    with Unobserved():
        tensor.data = data
    tensor.__class__ = kind


def _holds(path: Path, offset: int, data: memoryview) -> bool:
    """Compares bytes with a file's, through one block that stays in the cache."""
    whole = bytearray(min(len(data), _BLOCK_BYTES))
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        for start in range(0, len(data), _BLOCK_BYTES):
            part = data[start : start + _BLOCK_BYTES]
            block = whole if len(part) == len(whole) else bytearray(len(part))
            if file.readinto(block) != len(part) or block != part:
                return False
    return True


def _restore_elements(data: torch.Tensor, path: Path, offset: int) -> None:
    """Only a tensor that changed is written, since others may be mapped from a file or shared with other processes."""
    with Unobserved():
        host = _on_host(data)
        if not _holds(path, offset, memory_of(host)):
            with path.open("rb") as file:
                file.seek(offset)
                kept = torch.empty_like(host)
                file.readinto(memory_of(kept))
            data.copy_(kept)
