"""Judge a tool's answers against the cases."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from bench.accuracy.cases import Case

_TIMEOUT_SECONDS = 600
_CONSISTENT = {("different", 1, True), ("identical", 0, False), ("rounding", 0, False)}


@dataclass(frozen=True)
class Answer:
    """What a tool blames, with the step and pattern of the first. `failure` says why it gave no verdict."""

    ops: list[str] = field(default_factory=list)
    step: int | None = None
    pattern: str | None = None
    failure: str = ""

    def is_right(self, case: Case) -> bool:
        if self.failure or not case.culprits:
            return not self.failure and not self.ops
        # Names repeat in every step. A dump of one step leaves no choice, so there the step may go unsaid.
        return len(self.ops) == 1 and self.ops[0] in case.culprits and (self.step or 0) == case.step

    def describe(self, case: Case) -> str:
        if self.failure:
            return f"NO VERDICT   {self.failure}"
        if not self.ops:
            return "MISSED" if case.culprits else "ok           clean"
        mark = "ok" if self.is_right(case) else "WRONG" if case.culprits else "FALSE ALARM"
        remarks = [f"step {self.step}"] if self.step else []
        if self.pattern:
            other_pattern = _has_pattern(case) and self.pattern != case.pattern
            remarks.append(f"{self.pattern}, NOT {case.pattern}" if other_pattern else self.pattern)
        if len(self.ops) > 1:
            remarks.append(f"{len(self.ops) - 1} more findings")
        return f"{mark:<13}{'; '.join([self.ops[0], *remarks])}"


def _has_pattern(case: Case) -> bool:
    return case.pattern not in (None, "other")


def ask_opdiff(opdiff: Path, folder: Path, case: Case) -> Answer:
    with tempfile.TemporaryDirectory() as output:
        command: list[str | Path] = [opdiff, folder / case.target, folder / case.golden, "-o", output]
        try:
            result = subprocess.run(command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return Answer(failure=f"stopped after {_TIMEOUT_SECONDS} s")
        summary_file = Path(output, "summary.json")
        summary = json.loads(summary_file.read_text()) if summary_file.exists() else {}
    verdict, findings = summary.get("verdict"), summary.get("findings", [])
    if (verdict, result.returncode, bool(findings)) not in _CONSISTENT:
        return Answer(failure=f"exit status {result.returncode}: {verdict or result.stderr.strip()[-200:]}")
    first = findings[0] if findings else {}
    return Answer([finding["op"] for finding in findings], first.get("step"), first.get("pattern"))


def score_line(answers: list[tuple[Case, Answer]], with_patterns: bool) -> str:
    """No verdict on a clean case counts as a false alarm, and a pattern counts only on the right operator."""
    hits = [answer.is_right(case) for case, answer in answers if case.culprits]
    alarms = [not answer.is_right(case) for case, answer in answers if not case.culprits]
    figures = {"culprit": hits, "false alarms": alarms}
    if with_patterns:
        figures["pattern"] = [
            answer.is_right(case) and answer.pattern == case.pattern for case, answer in answers if _has_pattern(case)
        ]
    return ", ".join(f"{label} {sum(marks)}/{len(marks)}" for label, marks in figures.items())
