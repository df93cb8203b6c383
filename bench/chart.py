"""Draw the benchmark's times as one SVG: a row of dots for each workload, on a logarithmic axis."""

import math
from collections.abc import Mapping
from html import escape

# In the order of the legend. The colours stay apart for the colour-blind.
TOOLS = {"Reading the files": "#8a8f98", "opdiff": "#0072b2", "A plain script": "#e69f00", "msprobe": "#d55e00"}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 90, 30, 44, 52


def _text(x: float, y: float, text: str, anchor: str = "middle", fill: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{escape(text)}</text>'


def _dot(x: float, y: float, tool: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="6" fill="{TOOLS[tool]}"/>'


def draw(seconds: Mapping[str, Mapping[str, float]]) -> str:
    """`seconds` is by workload, then by one of TOOLS."""
    powers = [math.log10(time) for row in seconds.values() for time in row.values()]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    bottom = _TOP + _ROW * len(seconds)

    def place(time: float) -> float:
        return _LEFT + (math.log10(time) - low) / max(1, high - low) * (_WIDTH - _LEFT - _RIGHT)

    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for index, tool in enumerate(TOOLS):
        x = _LEFT + 6 + 160 * index
        parts += [_dot(x, 20, tool), _text(x + 12, 25, tool, "start")]
    for time in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{place(time):.0f} {_TOP}V{bottom}" stroke="#d8dee4"/>')
        parts.append(_text(place(time), bottom + 18, f"{time:g} s", fill="#57606a"))
    for index, (workload, row) in enumerate(seconds.items()):
        y = _TOP + _ROW * (index + 0.6)
        ends = place(min(row.values())), place(max(row.values()))
        parts.append(_text(_LEFT - 16, y + 5, workload, "end"))
        parts.append(f'<path d="M{ends[0]:.0f} {y:.0f}H{ends[1]:.0f}" stroke="#afb8c1"/>')
        for tool, time in row.items():
            parts += [_dot(place(time), y, tool), _text(place(time), y - 12, f"{float(f'{time:.2g}'):g}")]
    size = f'viewBox="0 0 {_WIDTH} {bottom + 30}" width="{_WIDTH}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])
