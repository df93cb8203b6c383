"""Where a recording lies, and what may be deleted to make room for it."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from opdiff._recorder.lock import RankLock

INDEX_NAME = "recording.json"
INDEX_START = b'{"format":"opdiff recording",'
_TENSOR_FILE = re.compile(r"tensors-[0-9a-f]{8}-\d+\.safetensors")


def rank_and_count() -> tuple[int, int]:
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    # A launcher sets these before the process group exists.
    rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(count)) if rank.isdecimal() and count.isdecimal() else (0, 1)


def claim(root: Path, rank: int, rank_count: int, overwrite: bool) -> RankLock:
    root.mkdir(parents=True, exist_ok=True)
    lock = RankLock(root, rank, rank_count)
    try:
        _clear(root, rank, rank_count, overwrite)
    except BaseException:
        lock.release()
        raise
    return lock


def _clear(root: Path, rank: int, rank_count: int, overwrite: bool) -> None:
    """Ranks start at different times, so each answers for its own folders alone, and rank 0 for those of no rank."""

    def entered(folder: Path) -> Path:
        if overwrite and folder.is_symlink():
            raise FileExistsError(
                f"{folder}: is a link, which overwrite=True does not follow; remove it, or choose another folder"
            )
        return folder

    earlier = [
        entered(folder)
        for _, step in _numbered(root, "step")
        for number, folder in [*_numbered(entered(step), "rank"), *((-1, f) for _, f in _numbered(step, "proc"))]
        if number in (rank, -1) or (rank == 0 and number >= rank_count)
    ]
    files = [file for folder in earlier for file in _recorded_files(folder)]
    if files and not overwrite:
        raise FileExistsError(f"{root}: already holds a recording; choose another folder, or pass overwrite=True")
    if files:
        entered(root)
    for file in files:
        file.unlink()
    for folder in {file.parent for file in files}:
        remove_step_folder(folder)


def remove_step_folder(folder: Path) -> None:
    with suppress(OSError):  # They may hold other files, or other ranks.
        folder.rmdir()
        folder.parent.rmdir()


def make_step_folder(root: Path, step: int, rank: int) -> str:
    folder = f"{root}/step{step}/rank{rank}"
    # Another rank may remove the step's folder while it is empty.
    for _ in range(100):
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(folder, exist_ok=True)
            break
    return folder


def _numbered(parent: Path, prefix: str) -> list[tuple[int, Path]]:
    try:
        names = os.listdir(parent)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [(int(name[len(prefix) :]), parent / name) for name in names if re.fullmatch(prefix + r"\d+", name)]


def _recorded_files(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    for file in files:
        if file.name in ("dump.json", "debug.json") or (file.name == INDEX_NAME and not _is_index(file)):
            raise FileExistsError(f"{file}: was not written by opdiff.record; record into another folder")
    return [file for file in files if file.name == INDEX_NAME or _TENSOR_FILE.fullmatch(file.name)]


def _is_index(file: Path) -> bool:
    if file.is_symlink():  # Only the link is removed, so what it leads to is of no account.
        return True
    with file.open("rb") as stream:
        return INDEX_START.startswith(stream.read(len(INDEX_START)))
