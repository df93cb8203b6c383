"""Check that the C++ keeps the layers of docs/architecture.md. CMakeLists.txt says which layer may use which."""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

FRONT_END = "cli"
# What each file may do all the same. A child that could not start its program has nobody to throw to.
EXCEPTIONS = {"src/base/process.cc": {"_exit"}}

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)
PRINT_OR_EXIT = re.compile(
    r"(?<![\w.])(?<!->)(?:(?:w?cout|w?cerr|w?clog|stdout|stderr)\b"
    r"|(?:v?d?printf|puts|putchar|perror|print|println|exit|_exit|_Exit|quick_exit|abort)(?=\s*\()"
    r"|write(?=\s*\(\s*(?:STDOUT_FILENO|STDERR_FILENO|1|2)\b))"
)
NOT_CODE = re.compile(
    r"//[^\n]*|/\*.*?\*/"  # Comments.
    r'|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'  # Strings.
    r"|(?<!\w)'(?:\\.|[^'\\\n])+'",  # Characters, but not the quotes in 10'000.
    re.S,
)


@dataclass(frozen=True)
class Include:
    line: int
    name: str
    file: str | None  # From the root. None if it is not ours.


def read_layers(root: Path) -> dict[str, list[str]]:
    """Each layer, and those that it links directly."""
    calls = [
        words.split() for words in re.findall(r"^\s*opdiff_layer\((.*?)\)", read(root / "CMakeLists.txt"), re.M | re.S)
    ]
    libraries = {f"opdiff_{name}": name for name, *_ in calls}
    return {name: [libraries[word] for word in linked if word in libraries] for name, *linked in calls}


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def usable_layers(layers: dict[str, list[str]]) -> dict[str, set[str]]:
    usable: dict[str, set[str]] = {}
    for layer in TopologicalSorter(layers).static_order():
        usable[layer] = {layer}.union(*(usable[below] for below in layers[layer]))
    return usable


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def includes_of(root: Path, file: str) -> Iterator[Include]:
    for match in INCLUDE.finditer(read(root / file)):
        # cmake/embed.cmake makes embedded/X.inc of src/X.
        name = re.sub(r"^embedded/(.*)\.inc$", r"\1", match[1])
        places = ((folder / name).resolve() for folder in ((root / file).parent, root / "include", root / "src"))
        found = next((path for path in places if path.is_file() and path.is_relative_to(root)), None)
        yield Include(line_of(match), match[1], found.relative_to(root).as_posix() if found else None)


def layer_of(file: str) -> str | None:
    """None outside src/."""
    top, below = file.split("/")[:2]
    return below if top == "src" else None


def wrong_includes(file: str, includes: list[Include], usable: dict[str, set[str]]) -> Iterator[str]:
    layer = layer_of(file)
    for include in includes:
        if include.file is None or include.file.startswith("include/"):
            continue
        used = layer_of(include.file) or include.file
        if layer is None:
            yield f"{file}:{include.line}: a public header includes the private {include.name}"
        elif used not in usable[layer]:
            yield f"{file}:{include.line}: {layer} may not use {used}, but includes {include.name}"


def prints_and_exits(root: Path, file: str) -> Iterator[str]:
    code = NOT_CODE.sub(lambda match: "\n" * match[0].count("\n"), read(root / file))
    for match in PRINT_OR_EXIT.finditer(code):
        if match[0] not in EXCEPTIONS.get(file, ()):
            yield f"{file}:{line_of(match)}: only {FRONT_END} may print or exit, but this uses {match[0]}"


def violations(root: Path) -> Iterator[str]:
    usable = usable_layers(read_layers(root))
    paths = (path for top in ("include", "src") for path in (root / top).rglob("*") if path.suffix in (".cc", ".h"))
    includes = {file: list(includes_of(root, file)) for file in sorted(p.relative_to(root).as_posix() for p in paths)}
    for file, own in includes.items():
        layer = layer_of(file)
        if layer is not None and layer not in usable:
            yield f"{file}: is in no layer; move it, or add an opdiff_layer to CMakeLists.txt"
            continue
        yield from wrong_includes(file, own, usable)
        if layer != FRONT_END:
            yield from prints_and_exits(root, file)
    try:
        TopologicalSorter({file: [each.file for each in own if each.file] for file, own in includes.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield f"{cycle[0]}: includes itself: {' -> '.join(cycle)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parent.parent)
    found = list(violations(parser.parse_args().root.resolve()))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
