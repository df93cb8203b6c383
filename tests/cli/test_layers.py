"""scripts/layers.py catches each way to break the layers, and the manual's table of them is true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.layers import read_layers

ROOT = Path(__file__).resolve().parents[2]
SOUND = {
    "CMakeLists.txt": """
        opdiff_layer(base Threads::Threads)
        opdiff_layer(run opdiff_base)
        opdiff_layer(formats opdiff_base opdiff_yaml)
        opdiff_layer(cli opdiff_run
                     opdiff_formats)
    """,
    "include/opdiff/error.h": "#include <stdexcept>\n",
    "src/base/file.h": '#include "opdiff/error.h"\n',
    "src/base/file.cc": """
        auto a = "std::cout", b = R"(
            " puts(x))";  // Never exit(1).
        int c = 1'000 + x.exit('"');
    """,
    "src/run/run.h": '#include "base/file.h"\n',
    "src/formats/npy.h": '#include "base/file.h"\n',
    "src/formats/helper.py": "",
    "src/cli/main.cc": '#include "base/file.h"\n#include "run/run.h"\nint main() { std::puts("a"); std::exit(1); }\n',
}


def check(root, changes):
    for name, text in (SOUND | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, ROOT / "scripts/layers.py", root], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, {}) == (0, "")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("src/base/a.cc", '\n#include "run/run.h"', "src/base/a.cc:2: base may not use run"),
        ("src/run/a.cc", "#include <formats/npy.h>", "run may not use formats"),
        ("src/run/a.cc", '#include "../formats/npy.h"', "run may not use formats"),
        ("src/run/a.cc", '#include "embedded/formats/helper.py.inc"', "run may not use formats"),
        ("src/extra/a.cc", "", "src/extra/a.cc: is in no layer"),
        ("include/opdiff/a.h", '#include "base/file.h"', "a public header includes the private base/file.h"),
        ("src/run/a.cc", '/*\n*/ std::cerr << "a";', "src/run/a.cc:2: only cli may print or exit"),
        ("src/run/a.cc", 'std::fputs("a", stderr);', "uses stderr"),
        ("src/run/a.cc", 'fmt::print("a");', "uses print"),
        ("src/run/a.cc", "write(STDOUT_FILENO, a, 1);", "uses write"),
        ("src/run/a.h", "if (n > 1'000) std::exit(2'000);", "uses exit"),
    ],
)
def test_a_violation_is_named(tmp_path, file, text, message):
    status, printed = check(tmp_path, {file: text})
    assert status == 1 and message in printed and printed.count("\n") == 1


def test_a_cycle_is_named(tmp_path):
    status, printed = check(tmp_path, {"src/run/a.h": '#include "run/b.h"', "src/run/b.h": '#include "run/a.h"'})
    assert status == 1 and "includes itself" in printed and "src/run/a.h -> src/run/b.h" in printed


def test_the_manual_has_the_same_layers():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = re.search(r"^\| Layer \|.*?\n\n", page, re.M | re.S)[0]
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table, re.M)
    listed = {layer: sorted(re.findall(r"\w+", uses)) for layer, uses in rows}
    assert listed == {layer: sorted(uses) for layer, uses in read_layers(ROOT).items()}
