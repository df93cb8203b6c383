"""Measure report.html for a dump of statistics: its size, its cost, and how it behaves in Chromium.

Run it as `python -m bench.report_page`, with the packages of scripts/requirements/test.txt.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.browser import chromium, open_report
from bench.timing import measure
from bench.workloads import WORKLOADS, Pair, prepare

BUILD = Path(__file__).resolve().parent.parent / "build"
MOST_MEGABYTES = 15
MOST_SECONDS_TO_USE = 2
MOST_TIMES_AS_LONG = 2
# Two frames at 60 Hz: of twenty frames, at most one may be later than that.
MOST_FRAME_MS = 34

# Scrolls a list for 200 frames, by a wheel's step and by a drag of the bar in turn, and gives the times between them.
SCROLL = """async (list) => {
  list.scrollIntoView();
  list.scrollTop = 0;
  const frame = () => new Promise(requestAnimationFrame);
  const times = [];
  for (let i = 0, last = await frame(); i < 200; i++) {
    list.scrollTop += i < 100 ? 120 : list.scrollHeight / 110;
    const now = await frame();
    times.push(now - last);
    last = now;
  }
  return times;
}"""
# The time from an action to the frame that shows it.
ACT = """async (element, text) => {
  const start = performance.now();
  if (text) element.value = text;
  element.dispatchEvent(new Event(text ? "input" : "click"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def show(label: str, figure: float, unit: str, most: float | None = None) -> None:
    verdict = "" if most is None else f"{'within' if figure <= most else 'OVER'} {most:g}"
    print(f"  {label:<44}{figure:9.2f} {unit:<7}{verdict}".rstrip(), flush=True)


def seconds_to_use(browser: Any, report: Path) -> float:
    page = browser.new_page()
    open_report(page, report)
    seconds: float = page.evaluate("performance.now()") / 1000
    page.close()
    return seconds


def show_browsing(report: Path, planted: str, runs: int) -> bool:
    with chromium() as browser:
        usable = statistics.median(seconds_to_use(browser, report) for _ in range(runs))
        show("until all of the page is drawn", usable, "s", MOST_SECONDS_TO_USE)
        page = browser.new_page()
        open_report(page, report)
        found = planted in page.inner_text("#operator h3")
        print(f"  the table has {page.inner_text('#table-count')}; {'' if found else 'NOT '}opened at {planted}")
        for name in ("table", "tree"):
            frames = page.locator(f"#{name}").evaluate(SCROLL)
            show(f"scrolling the {name}: median frame", statistics.median(frames), "ms")
            show("  95th percentile", statistics.quantiles(frames, n=20)[-1], "ms", MOST_FRAME_MS)
        show("zooming the chart", page.locator("#zoom-in").evaluate(ACT), "ms")
        show("sorting by error", page.locator("#table-head button:text-is('error')").evaluate(ACT), "ms")
        show("the first search", page.locator("#search").evaluate(ACT, "layers.7. mlp"), "ms")
    return found


def show_report(opdiff: Path, pair: Pair, runs: int, scratch: Path) -> bool:
    """Prints the figures. Returns false if the page does not open at the planted operator."""
    command: list[str | Path] = [opdiff, pair.target, pair.golden]
    output = scratch / "report"
    measure(command, 1, good_statuses=(0, 1))  # Warms the cache.
    plain = measure(command, runs, good_statuses=(0, 1))
    written = measure([*command, "-o", output], runs, output, good_statuses=(0, 1))
    show("opdiff TARGET GOLDEN", plain.seconds, "s")
    # No option leaves out the report alone, so it is charged for the other two files as well.
    show("added by -o: report, table and summary", written.seconds - plain.seconds, "s")
    show("  so that it takes", written.seconds / plain.seconds, "times", MOST_TIMES_AS_LONG)
    show("  and more memory by", (written.peak_bytes - plain.peak_bytes) / 1e6, "MB")
    report = output / "report.html"
    show("report.html", report.stat().st_size / 1e6, "MB", MOST_MEGABYTES)
    return show_browsing(report, pair.planted_operator, runs)


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench report", description=__doc__)
    parser.add_argument("--ops", type=int, default=100_000, help="operators a side")
    parser.add_argument("--runs", type=int, default=5, help="runs to take the median of")
    parser.add_argument("--data", type=Path, default=BUILD / "bench-data", help="where the workload is kept")
    parser.add_argument("--opdiff", type=Path, default=BUILD / "release" / "opdiff", help="the program to time")
    options = parser.parse_args()
    if options.runs < 1 or options.ops < 1:
        parser.error("--ops and --runs must be positive")
    pair = prepare(WORKLOADS["stats"], options.ops, options.data.resolve())
    print(f"report: {options.ops} operators a side; times are the median of {options.runs} runs")
    with tempfile.TemporaryDirectory(dir=options.data.resolve()) as scratch:
        return 0 if show_report(options.opdiff.absolute(), pair, options.runs, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
