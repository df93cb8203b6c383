"""What a comparison found. It holds the three files of the command's -o, and reads its answers from them."""

from __future__ import annotations

import csv
import html
import io
import json
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opdiff import _core
from opdiff._text import PathLike, decode, encode, encode_path

Verdict = Literal["identical", "rounding", "different", "incomplete"]
PASSING = ("identical", "rounding")

_WHOLE_COLUMNS = {"step", "rank", "nonfinite_mismatches"}
_REAL_COLUMNS = {"error", "expected_error", "own_error", "cosine", "max_abs_error"} | {
    side + statistic for side in ("", "golden_") for statistic in ("max", "min", "mean", "norm")
}
_COLOURS = {"identical": "#2e8b57", "rounding": "#2e8b57", "different": "#d1453b", "incomplete": "#b8860b"}


class Result:
    """What `compare` found. It is true if the verdict is "identical" or "rounding", and needs its inputs no more."""

    __module__ = "opdiff"

    def __init__(self, verdict: Verdict, text: str, files: dict[str, bytes]) -> None:
        self._verdict = verdict
        self._text = text
        self._files = files

    @cached_property
    def _summary(self) -> Any:
        summary = json.loads(self._files["summary.json"])
        for item in (*summary["findings"], *summary["outputs"], *summary["costliest"]):
            for key in item.keys() & {"error", "expected_error", "own_error", "output_error", "kl_divergence"}:
                item[key] = None if item[key] is None else float(item[key])
        return summary

    @property
    def verdict(self) -> Verdict:
        """One of "identical", "rounding", "different" and "incomplete"."""
        return self._verdict

    @property
    def findings(self) -> list[dict[str, Any]]:
        """One for each independent fault, the first cause first, with the keys that it has in summary.json."""
        return list(self._summary["findings"])

    @property
    def counts(self) -> dict[str, int]:
        """Of tensors: compared, not_compared, target_only, golden_only and ignored."""
        return dict(self._summary["counts"])

    @property
    def gaps(self) -> list[str]:
        """What went unchecked. With any, the result is false."""
        return list(self._summary["gaps"])

    @property
    def warnings(self) -> list[str]:
        """The gaps, and then whatever else should be known."""
        return list(self._summary["warnings"])

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """For each output of a model that ran freely: name, error, top1_agreement and kl_divergence."""
        return list(self._summary["outputs"])

    @property
    def costliest(self) -> list[dict[str, Any]]:
        """The layers that lose most: golden_op, precision, own_error, output_error and remaining_error."""
        return list(self._summary["costliest"])

    @property
    def keep_wide(self) -> list[str] | None:
        """The fewest layers to keep in a wider type so that the outputs meet `error_budget`, if that was given."""
        layers: list[str] | None = self._summary["keep_wide"]
        return layers

    @property
    def checked(self) -> dict[str, Any] | None:
        """Of `check`: the kernel calls, the share of them that ran again, and those that have no reference."""
        checked: dict[str, Any] | None = self._summary["checked"]
        return checked

    @cached_property
    def table(self) -> dict[str, Any]:
        """The columns of tensors.csv, for pandas.DataFrame: arrays of numbers with NaN for a blank, or lists of str."""
        text = decode(self._files["tensors.csv"]).removeprefix("\ufeff").replace("\0", "\\x00")
        header, *rows = csv.reader(io.StringIO(text, newline=""))
        return {name: _column(name, [row[index] for row in rows]) for index, name in enumerate(header)}

    def save(self, folder: PathLike) -> None:
        """Writes summary.json, tensors.csv and report.html, as the command's -o does."""
        # The summary comes last, so that whoever finds it finds the other two.
        files = sorted(self._files.items(), key=lambda file: file[0] == "summary.json")
        _core.save(encode_path("folder", folder), files)

    def __bool__(self) -> bool:
        return self._verdict in PASSING

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        headline, _, rest = html.escape(self._text).partition("\n")
        colour, rest = _COLOURS[self._verdict], rest.strip("\n")
        details = f'<pre style="white-space:pre-wrap;max-height:30em;overflow:auto;margin:.5em 0 0">{rest}</pre>'
        return (
            f'<div style="border-left:4px solid {colour};padding:.3em .8em">'
            f'<b style="color:{colour}">{headline}</b>{details if rest else ""}</div>'
        )


def _column(name: str, cells: list[str]) -> Any:
    if name in _WHOLE_COLUMNS and all(cells):
        return np.array([int(cell) for cell in cells], np.int64)
    if name in _WHOLE_COLUMNS or name in _REAL_COLUMNS:
        return np.array([float(cell or "nan") for cell in cells], np.float64)
    # The file guards a spreadsheet against names that it would run as formulas.
    return [decode(_core.without_guard(encode(cell))) if cell.startswith("'") else cell for cell in cells]
