"""Run clang-tidy on all cores, and skip each source that has passed before with the same inputs.

A pass is remembered under a hash of the source, every header it reads, its flags, the configuration and the version
of clang-tidy. The clone's own path is left out, so a fresh clone gains from the runs of another.

Most of a source's time goes into the standard library's headers. So where many are due, they are joined into batches,
which takes a fraction of the time. Where a batch fails, the sources that it names are checked alone.
"""

import argparse
import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-14"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opdiff" / "clang-tidy"

MOST_IN_BATCH = 20
# Fewer are checked one by one, which also finds a missing include.
LEAST_TO_BATCH = 24


@dataclass(frozen=True)
class Source:
    path: Path
    build_folder: Path
    command: str

    def flags(self) -> tuple[str, ...]:
        """The compiler and its options, without the files."""
        words = shlex.split(self.command)
        return tuple(words[: words.index("-o")])


def read_sources(build_folder: Path) -> dict[Path, Source]:
    entries = json.loads((build_folder / "compile_commands.json").read_text())
    sources = (Source(Path(entry["file"]).resolve(), build_folder, entry["command"]) for entry in entries)
    return {source.path: source for source in sources}


@functools.cache
def files_read(source: Source) -> list[Path]:
    """The source and all its headers, or nothing if it does not preprocess."""
    command = [*source.flags(), "-M", str(source.path)]
    result = subprocess.run(command, cwd=source.build_folder, capture_output=True, text=True, check=False)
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


@functools.cache
def configurations(source: Source) -> list[Path]:
    """The nearest comes first."""
    folders = (folder for folder in source.path.parents if folder.is_relative_to(ROOT))
    return [folder / ".clang-tidy" for folder in folders if (folder / ".clang-tidy").exists()]


@functools.cache
def cache_entry(source: Source) -> Path:
    inputs = [*files_read(source), *configurations(source)]
    key = "\n".join([version(), source.command, *(f"{path} {digest(path)}" for path in inputs)])
    return CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()


def declared_names(text: str) -> frozenset[str]:
    """Roughly, those that are declared without an indent."""
    types = re.findall(r"^(?:class|struct|enum class|enum|using) (\w+)(?!\w*::)", text, re.M)
    others = re.findall(r"^(?!TEST)[\w\[][^(={\n]*?(\w+)(?:\[\w*\])*(?:\(| =|\{)", text, re.M)
    return frozenset([*types, *others]) - {"namespace", "operator"}


@functools.cache
def private_names(source: Source) -> frozenset[str]:
    unnamed = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", source.path.read_text(), re.M | re.S)
    return declared_names("".join(unnamed)) | {"main"} & declared_names(source.path.read_text())


@functools.cache
def included_names(source: Source) -> frozenset[str]:
    headers = (
        path
        for path in files_read(source)[1:]
        if path.is_relative_to(ROOT) and "build" not in path.relative_to(ROOT).parts
    )
    return declared_names("".join(path.read_text() for path in headers))


def clashes(a: Source, b: Source) -> bool:
    return bool(private_names(a) & (private_names(b) | included_names(b) - included_names(a)))


def may_join(a: Source, b: Source) -> bool:
    # Highway compiles a source once for each instruction set, by including it again.
    alone = any(path.name == "foreach_target.h" for source in (a, b) for path in files_read(source))
    alike = a.flags() == b.flags() and configurations(a) == configurations(b)
    return alike and not alone and not clashes(a, b) and not clashes(b, a)


def batches(sources: list[Source]) -> list[list[Source]]:
    if len(sources) < LEAST_TO_BATCH:
        return [[source] for source in sources]
    made: list[list[Source]] = []
    for source in sorted(sources, key=lambda source: source.path):
        fitting = (b for b in made if len(b) < MOST_IN_BATCH and all(may_join(source, other) for other in b))
        if batch := next(fitting, None):
            batch.append(source)
        else:
            made.append([source])
    return made


def run_tidy(batch: list[Source]) -> subprocess.CompletedProcess[str]:
    first = batch[0]
    with tempfile.NamedTemporaryFile("w", prefix="joined-", suffix=".cc", dir=first.build_folder) as joined:
        command = [CLANG_TIDY, "--quiet", "-p", str(first.build_folder), str(first.path)]
        if len(batch) > 1:
            # As text and not by #include, since some checks look only at the main file.
            joined.write("".join(source.path.read_text() for source in batch))
            joined.flush()
            folders = sorted({f"-iquote{source.path.parent}" for source in batch})
            options = [f"--config-file={configurations(first)[0]}", "--checks=-readability-duplicate-include"]
            command = [CLANG_TIDY, "--quiet", *options, joined.name, "--", *first.flags()[1:], *folders]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def named_in(output: str, batch: list[Source]) -> set[Source]:
    ends = list(itertools.accumulate(source.path.read_text().count("\n") for source in batch))
    lines = re.findall(r"joined-\w+\.cc:(\d+):", output)
    return {batch[min(bisect.bisect_left(ends, int(line)), len(batch) - 1)] for line in lines}


def check(batch: list[Source]) -> int:
    """Returns how many fail."""
    result = run_tidy(batch)
    if result.returncode == 0:
        for source in filter(files_read, batch):
            cache_entry(source).touch()
        return 0
    if len(batch) > 1:
        named = named_in(result.stdout, batch)
        rest = [source for source in batch if source not in named]
        groups = [rest, *([source] for source in named)] if named else [rest[::2], rest[1::2]]
        return sum(check(group) for group in groups if group)
    print(result.stdout or result.stderr, end="", flush=True)
    return 1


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

    chosen = list({source for source in found.values() if source})
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        due = [
            source for source, entry in zip(chosen, pool.map(cache_entry, chosen), strict=True) if not entry.exists()
        ]
        # The largest go first, so that no core is left alone with one at the end.
        work = sorted(batches(due), key=lambda batch: -sum(source.path.stat().st_size for source in batch))
        failed = sum(pool.map(check, work))
    print(f"clang-tidy: {len(chosen)} sources, {len(chosen) - len(due)} cached, {failed} failed")
    return 1 if unused or failed else 0


if __name__ == "__main__":
    sys.exit(main())
