"""Regenerates docs/report.png from examples/demo. ./dev examples --update runs this."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from bench.browser import chromium, open_report

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 1180


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opdiff", type=Path, default=ROOT / "build/release/opdiff")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/report.png")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        # The page shows these paths, so they are relative.
        command = [options.opdiff.resolve(), "examples/demo/target", "examples/demo/golden", "-o", folder]
        if subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=False).returncode != 1:
            parser.exit(1, "the demo holds a fault, but opdiff did not exit with 1\n")
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400}, color_scheme="light")
        open_report(page, Path(folder, "report.html"))
        chart = page.locator("#along").bounding_box()
        page.screenshot(
            path=options.output, clip={"x": 0, "y": 0, "width": WIDTH, "height": chart["y"] + chart["height"] + 16}
        )


if __name__ == "__main__":
    main()
