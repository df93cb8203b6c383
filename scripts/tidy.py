"""Run clang-tidy on all cores, and skip each source that has passed before with the same inputs.

A pass is remembered under a hash of the source, every header it reads, its flags, the configuration and the version
of clang-tidy. The clone's own path is left out, so a fresh clone gains from the runs of another.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-14"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opdiff" / "clang-tidy"


@dataclass(frozen=True)
class Source:
    path: Path
    build_folder: Path
    command: str


def read_sources(build_folder: Path) -> dict[Path, Source]:
    entries = json.loads((build_folder / "compile_commands.json").read_text())
    sources = (Source(Path(entry["file"]).resolve(), build_folder, entry["command"]) for entry in entries)
    return {source.path: source for source in sources}


@functools.cache
def files_read(source: Source) -> list[Path]:
    """The source and all its headers, or nothing if it does not preprocess."""
    words = shlex.split(source.command)
    output = words.index("-o")
    del words[output : output + 2]
    result = subprocess.run([*words, "-M"], cwd=source.build_folder, capture_output=True, text=True, check=False)
    rule = shlex.split(result.stdout.replace("\\\n", " ")) if result.returncode == 0 else []
    return [Path(os.path.normpath(source.build_folder / name)) for name in rule[1:]]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def version() -> str:
    text = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    # Another line names the CPU, which changes no result.
    return next(line for line in text.splitlines() if "version" in line)


def cache_entry(source: Source) -> Path:
    configurations = (folder / ".clang-tidy" for folder in source.path.parents if folder.is_relative_to(ROOT))
    inputs = [*files_read(source), *filter(Path.exists, configurations)]
    key = "\n".join([version(), source.command, *(f"{path} {digest(path)}" for path in inputs)])
    return CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()


def check(source: Source) -> str:
    """Returns "cached", "passed" or "failed"."""
    entry = cache_entry(source)
    if entry.exists():
        return "cached"
    command = [CLANG_TIDY, "--quiet", "-p", str(source.build_folder), str(source.path)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return "failed"
    if files_read(source):
        entry.touch()
    return "passed"


def source_for(path: Path, sources: dict[Path, Source]) -> Source | None:
    """A header is checked through a source that includes it, its namesake if it has one."""
    if path.suffix != ".h":
        return sources.get(path)
    nearest_first = sorted(sources.values(), key=lambda s: (s.path.parent != path.parent, s.path.stem != path.stem))
    return next((source for source in nearest_first if path in files_read(source)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path, help="holds compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    sources = read_sources(options.build_folder.resolve())
    found = {path: source_for(path.resolve(), sources) for path in options.files}
    unused = [path for path, source in found.items() if source is None]
    for path in unused:
        print(f"{path}: no target compiles this file")

    # The largest go first, so that no core is left alone with one at the end.
    chosen = sorted({source for source in found.values() if source}, key=lambda source: -source.path.stat().st_size)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, chosen))
    print(f"clang-tidy: {len(results)} sources, {results.count('cached')} cached, {results.count('failed')} failed")
    return 1 if unused or "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
