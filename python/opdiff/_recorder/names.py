"""What modules and functions are called in a recording, and which are left out. The names are msprobe's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch

# Views, copies and casts differ between healthy runs, and their results show as the inputs of what follows.
_RESHAPING = """
    view view_as reshape reshape_as flatten unflatten ravel squeeze squeeze_ unsqueeze unsqueeze_ expand expand_as
    broadcast_to broadcast_tensors transpose transpose_ permute movedim moveaxis swapaxes swapdims split chunk unbind
    split_with_sizes tensor_split unfold as_strided contiguous clone detach detach_ to type type_as cpu cuda npu xpu
    float double half bfloat16 long int short char byte bool pin_memory share_memory_ tensor as_tensor asarray
    from_numpy new_tensor empty empty_like empty_strided new_empty new_empty_strided resize_ resize_as_ set_
"""
_BOOKKEEPING = """
    size dim ndimension numel nelement stride storage_offset element_size data_ptr get_device storage untyped_storage
    item tolist numpy backward grad requires_grad_ retain_grad register_hook register_post_accumulate_grad_hook
    record_stream result_type device equal allclose __get__ __set__ __delete__ __len__ __iter__ __bool__ __int__
    __float__ __index__ __hash__ __repr__ __format__ __array__ __deepcopy__ __reduce_ex__ __setstate__ __contains__
    __dlpack__ __dir__
"""
_LEFT_OUT = frozenset((_RESHAPING + _BOOKKEEPING).split())
UNRECORDED = sorted(_LEFT_OUT)
# Of those, these may return their first argument's elements in other memory.
_COPYING = """
    reshape reshape_as flatten ravel contiguous clone to type type_as cpu cuda npu xpu float double half bfloat16
"""
COPIES = frozenset(_COPYING.split())
_FAMILIES = {"npu": "NPU", "aten": "Aten"}
# The member of each wrapper that holds the user's module.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


@lru_cache(maxsize=4096)
def of_function(function: Any) -> tuple[str, str] | None:
    """Its family and name, or None if it is not recorded."""
    name: str = getattr(function, "__name__", "__get__")
    family = "Torch"
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        library, _, name = getattr(function, "overloadpacket", function)._qualified_op_name.partition("::")
        if "c10d" in library or library in ("profiler", "prim", "fsdp"):
            return None
        family = _FAMILIES.get(library, "Ops." + library)
    elif getattr(function, "__qualname__", "").startswith(("Tensor.", "TensorBase.", "_TensorBase.")):
        family = "Tensor"
    elif getattr(function, "__module__", None) == "torch.distributed.distributed_c10d":
        family = "Distributed"
    else:
        known = [key for key, value in vars(torch.nn.functional).items() if value is function]
        if known:
            family, name = "Functional", name if name in known else known[0]
        for prefix in "linalg_", "special_", "fft_":
            name = name.removeprefix(prefix)
    return None if name in _LEFT_OUT or name.startswith(("is_", "_is_", "_has_", "_set_")) else (family, name)


def writes_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    if name.endswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    return name.endswith("_") or kwargs.get("inplace") is True or kwargs.get("out") is not None


def is_compiled(module: torch.nn.Module) -> bool:
    """Whether what runs in it is out of Python's sight."""
    return (
        isinstance(module, torch.jit.ScriptModule)
        or "_orig_mod" in module._modules
        or getattr(module, "_compiled_call_impl", None) is not None
    )


def wrapped(module: torch.nn.Module) -> torch.nn.Module | None:
    members = ("module",) if isinstance(module, _PARALLEL) else _WRAPPED
    return next((module._modules[name] for name in members if name in module._modules), None)


def is_fully_sharded(module: torch.nn.Module) -> bool:
    """fully_shard gives a module a class of its own making."""
    return type(module).__bases__[0].__name__ == "FSDPModule"


def class_name(module: torch.nn.Module) -> str:
    while (inner := wrapped(module)) is not None:
        module = inner
    if isinstance(module, torch.jit.ScriptModule):
        return str(getattr(module, "original_name", "ScriptModule"))
    return (type(module).__bases__[-1] if is_fully_sharded(module) else type(module)).__name__


def of_modules(model: torch.nn.Module) -> dict[int, tuple[torch.nn.Module, str]]:
    """The stem of each module, by id. Wrappers leave no trace in it, and a shared module has its first path."""
    stems: dict[int, tuple[torch.nn.Module, str]] = {}

    def visit(module: torch.nn.Module, path: str) -> Iterator[tuple[torch.nn.Module, str]]:
        while not is_compiled(module) and (inner := wrapped(module)) is not None:
            module = inner
        if id(module) not in stems:
            stems[id(module)] = module, f"{path}.{class_name(module)}"
            if not is_compiled(module):
                yield from ((child, f"{path}.{name}") for name, child in module._modules.items() if child is not None)

    waiting = [(model, "Module")]
    while waiting:
        waiting.extend(reversed(list(visit(*waiting.pop()))))
    return stems


def by_path(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """The modules under the paths that a recording has for them, and also those inside one that is compiled."""
    modules: dict[str, torch.nn.Module] = {}
    seen: set[int] = set()
    waiting = [("", model)]
    while waiting:
        path, module = waiting.pop()
        while (inner := wrapped(module)) is not None:
            module = inner
        if id(module) not in seen:
            seen.add(id(module))
            modules[path] = module
            children = [(f"{path}.{name}" if path else name, child) for name, child in module._modules.items()]
            waiting += [(name, child) for name, child in reversed(children) if child is not None]
    return modules
