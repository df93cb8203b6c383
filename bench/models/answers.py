"""What a tool says of a pair, and whether it is right."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.models.cases import GOLDEN, INPUTS, Case
from bench.timing import Cost, measure


@dataclass(frozen=True)
class Answer:
    verdict: str
    node: str  # What it blames, in its own words.
    right: bool
    cost: Cost

    def describe(self) -> str:
        cost = f"{self.cost.seconds:7.1f} s {self.cost.peak_bytes >> 20:6} MiB"
        return f"{'ok' if self.right else 'WRONG':<6}{cost}  {self.verdict:<11}{self.node}".rstrip()


def ask_opdiff(opdiff: Path, folder: Path, case: Case, runs: int) -> Answer:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        command: list[str | Path] = [opdiff, case.target(folder), folder / GOLDEN, "--input-data", folder / INPUTS]
        cost = measure([*command, "-o", output], runs, output, (0, 1))
        summary = json.loads((output / "summary.json").read_text())
    findings = summary["findings"]
    if case.fault:
        right = len(findings) == 1 and case.culprit in findings[0]["golden_ops"]
    else:
        # Fusing can leave every bit as it was.
        right = summary["verdict"] in ("rounding", "identical")
    return Answer(summary["verdict"], ", ".join(finding["op"] for finding in findings[:3]), right, cost)
