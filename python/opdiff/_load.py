"""load: the tensors of a file or a dump, as NumPy arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from opdiff import _core
from opdiff._checks import whole_number
from opdiff._text import PathLike, decode, encode_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A run's index takes megabytes, and a dump may have thousands of runs.
_RUNS_KEPT = 8


def load(path: PathLike, *, step: int | None = None, rank: int | None = None) -> Mapping[str, NDArray[Any]]:
    """The tensors of a file, a folder or a dump, under the names that `opdiff show` lists.

    Each lookup reads one tensor into a new array, in its logical layout. Dtypes that NumPy lacks, such as bfloat16
    and float8, are widened exactly to float32, and complex32 to complex64.

    `step` and `rank` choose among the runs of a dump. If several remain, names start with the run, as in
    "step0/rank1/Torch.add.0.forward.output.0".

    Raises opdiff.Error for a bad file, and for a dump that holds only statistics.
    """
    given = encode_path("path", path)
    wanted = [None if value is None else whole_number(name, value) for name, value in (("step", step), ("rank", rank))]
    # Files are opened later, when the working folder may be another.
    absolute = os.path.join(os.getcwdb(), given) if not os.path.isabs(given) else given
    source = _core.find(absolute)
    runs = source.runs()
    chosen = [index for index, run in enumerate(runs) if all(a in (None, b) for a, b in zip(wanted, run))]
    if not chosen:
        present = ", ".join(_prefix(*run).rstrip("/") or "no step or rank" for run in runs[:8])
        raise ValueError(
            f"{os.fsdecode(given)}: has no {_prefix(*wanted).rstrip('/')}; it has {present}{', ...' * (len(runs) > 8)}"
        )
    _warn(source.warnings())
    prefixes = {_prefix(*runs[index]): index for index in chosen} if len(chosen) > 1 else {"": chosen[0]}
    return _Tensors(os.fsdecode(given), source, prefixes)


def _prefix(step: int | None, rank: int | None) -> str:
    return ("" if step is None else f"step{step}/") + ("" if rank is None else f"rank{rank}/")


def _warn(messages: list[bytes]) -> None:
    for message in messages:
        warnings.warn(decode(message), stacklevel=2)


class _Run(NamedTuple):
    contents: _core.Contents
    indices: dict[str, int]


class _Tensors(Mapping[str, "NDArray[Any]"]):
    def __init__(self, path: str, source: _core.Source, prefixes: dict[str, int]) -> None:
        self._path = path
        self._source = source
        self._prefixes = prefixes
        self._kept: dict[str, _Run] = {}
        self._failures: dict[str, str] = {}
        self._warned: set[str] = set()
        # So that a path with nothing to give fails at once.
        if not any(self._try(prefix) for prefix in prefixes):
            raise _core.Error(next(iter(self._failures.values())))
        for prefix in self._failures:
            self._run(prefix)

    def _run(self, prefix: str) -> _Run | None:
        """A run that cannot be read gets one warning, and stops no other."""
        run = self._try(prefix)
        if run is None and prefix not in self._warned:
            self._warned.add(prefix)
            warnings.warn(self._failures[prefix], stacklevel=2)
        return run

    def _names(self, prefix: str) -> dict[str, int]:
        run = self._run(prefix)
        return run.indices if run else {}

    def _try(self, prefix: str) -> _Run | None:
        run = self._kept.get(prefix)
        if run is None and prefix not in self._failures:
            try:
                run = self._read(prefix)
            except _core.Error as error:
                self._failures[prefix] = str(error)
                return None
            self._kept = dict([*self._kept.items(), (prefix, run)][-_RUNS_KEPT:])
        return run

    def _read(self, prefix: str) -> _Run:
        contents = self._source.read(self._prefixes[prefix])
        keys, failures = contents.keys(), contents.failures()
        indices: dict[str, int] = {}
        for index, (key, has_elements) in enumerate(keys):
            name = plain = decode(key) or "tensor"
            copy = 1
            while name in indices:
                copy += 1
                name = f"{plain}~{copy}"
            if has_elements:
                indices[name] = index
        if not indices:
            lack = 'holds statistics but no tensors; dump with task "tensor"' if keys else "holds no tensor"
            raise _core.Error(decode(failures[0]) if failures and not keys else f"{self._where(prefix)}: {lack}")
        _warn(contents.warnings() + failures)
        if len(indices) < len(keys):
            left_out = len(keys) - len(indices)
            warnings.warn(f"{self._where(prefix)}: has only statistics for {left_out} of its tensors", stacklevel=2)
        return _Run(contents, indices)

    def _where(self, prefix: str) -> str:
        return f"{self._path} ({prefix.rstrip('/')})" if prefix else self._path

    def _find(self, name: object) -> tuple[_core.Contents, int] | None:
        if not isinstance(name, str):
            return None
        parts = name.split("/", 2)
        for depth in reversed(range(len(parts))):
            prefix = "".join(part + "/" for part in parts[:depth])
            if prefix in self._prefixes and (run := self._run(prefix)):
                index = run.indices.get(name[len(prefix) :])
                if index is not None:
                    return run.contents, index
        return None

    def __getitem__(self, name: str) -> NDArray[Any]:
        found = self._find(name)
        if found is None:
            raise KeyError(name)
        return found[0].read(found[1])

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (prefix + name for prefix in self._prefixes for name in self._names(prefix))

    def __len__(self) -> int:
        return sum(len(self._names(prefix)) for prefix in self._prefixes)

    def __repr__(self) -> str:
        count, noun = (len(self._prefixes), "run") if len(self._prefixes) > 1 else (len(self), "tensor")
        return f"<{count} {noun}{'s' * (count != 1)} in {self._path!r}>"
