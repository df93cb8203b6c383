// Draws the chart of a run. The work for each operator is a few sums: marks that would cover each other are drawn once.
import { rule, themeValue, ticks, write } from "./canvas.js";
import { SEVERITY, STATES } from "./states.js";
import { errorText, grouped } from "./words.js";

const polygon = (corners) => (pen, x, y, size) => {
  corners.forEach(([dx, dy], i) => pen[i === 0 ? "moveTo" : "lineTo"](x + dx * size, y + dy * size));
};
const MARK_SHAPES = {
  ignored: polygon([[-1, -0.3], [1, -0.3], [1, 0.3], [-1, 0.3]]),
  identical: (pen, x, y, size) => [-0.8, 0.3].forEach((dy) => pen.rect(x - size, y + dy * size, 2 * size, size / 2)),
  rounding: (pen, x, y, size) => pen.arc(x, y, size * 0.9, 0, 2 * Math.PI),
  inherited: polygon([[0, -1.2], [1.15, 0.9], [-1.15, 0.9]]),
  faulty: (pen, x, y) => polygon([[0, -1], [1, 0], [0, 1], [-1, 0]])(pen, x, y, 7),
};

function plusShape(pen, x, y, size) {
  pen.rect(x - size - 0.5, y - 0.6, 2 * size + 1, 1.2);
  pen.rect(x - 0.6, y - size - 0.5, 1.2, 2 * size + 1);
}

function paintDirections(pen, series, scales) {
  if (!series.backward.includes(true)) return;
  for (let start = scales.first, end = start; start < scales.end; start = end) {
    while (end < scales.end && series.backward[end] === series.backward[start]) end++;
    const [left, width] = [scales.x(start - 0.5), (end - start) * scales.perOperator];
    if (series.backward[start]) {
      pen.fillStyle = themeValue("shade");
      pen.fillRect(left, scales.top, width, scales.bottom - scales.top);
    }
    if (width > 70) write(pen, series.backward[start] ? "backward" : "forward", left + width / 2, scales.top - 10);
  }
}

// Up to the highest limit in each column of pixels. It goes on through operators that have none.
function paintBand(pen, { expected }, scales) {
  pen.fillStyle = themeValue("band");
  let limit = NaN;
  for (let x = scales.left; x < scales.right; x++) {
    let highest = NaN;
    for (let op = scales.opAt(x), last = scales.opAt(x + 0.999); op <= last; op++) {
      if (expected[op] >= (highest || 0)) highest = expected[op];
    }
    if (!Number.isNaN(highest)) limit = highest;
    if (!Number.isNaN(limit)) pen.fillRect(x, scales.y(limit), 1, scales.bottom - scales.y(limit));
  }
}

function paintChartAxes(pen, series, scales) {
  const level = (error, text) => {
    const y = Math.round(scales.y(error)) + 0.5;
    rule(pen, scales.left, y, scales.right, y, "grid");
    write(pen, text, scales.left - 6, y, "right");
  };
  for (let decade = series.bottom; decade <= series.top; decade += Math.ceil(20 / scales.perDecade)) {
    const error = Number(`1e${decade}`);
    level(error, (decade === series.bottom ? "≤ " : "") + errorText(error).replace(".0e", "e"));
  }
  level(0, "0");
  if (series.infinite) level(Infinity, "NaN, ∞");
  for (const number of ticks(scales.first + 1, scales.end, (scales.right - scales.left) / 64, 1)) {
    write(pen, grouped(number), Math.min(scales.x(number - 1), scales.right - 18), scales.bottom + 12);
  }
  write(pen, "operators, in the order in which they ran", (scales.left + scales.right) / 2, scales.bottom + 30);
}

function paintMarks(pen, scales, values, wanted, shape, tone) {
  const size = Math.max(1.8, Math.min(4, scales.perOperator * 0.6));
  const lastColumn = new Int32Array(Math.ceil(scales.bottom)).fill(-1);
  pen.fillStyle = themeValue(tone);
  for (let op = scales.first; op < scales.end; op++) {
    if (Number.isNaN(values[op]) || !wanted(op)) continue;
    const [x, y] = [scales.x(op), scales.y(values[op])];
    const [column, row] = [Math.floor(x / 3), Math.floor(y / 3)];
    if (lastColumn[row] === column) continue;
    lastColumn[row] = column;
    pen.beginPath();
    shape(pen, x, y, size);
    pen.fill();
  }
}

// A number above each finding, as on its card.
function paintFlags(pen, marks, scales) {
  let free = -Infinity;
  for (const { op, finding } of marks.toSorted((a, b) => a.op - b.op)) {
    const x = Math.round(scales.x(op));
    if (op < scales.first || op >= scales.end || x < free) continue;
    const width = pen.measureText(finding + 1).width + 11;
    rule(pen, x + 0.5, 18, x + 0.5, scales.bottom, "faulty", [3, 3]);
    pen.fillStyle = themeValue("faulty");
    pen.beginPath();
    pen.roundRect(x - width / 2, 1, width, 18, 4);
    pen.fill();
    write(pen, finding + 1, x, 11, "center", "card");
    free = x + width + 2;
  }
}

export function paintChart(pen, series, scales, marks) {
  paintBand(pen, series, scales);
  paintDirections(pen, series, scales);
  paintChartAxes(pen, series, scales);
  paintFlags(pen, marks, scales);
  paintMarks(pen, scales, series.own, () => true, plusShape, "ink");
  for (const [state, shape] of Object.entries(MARK_SHAPES)) {
    const severity = SEVERITY[state];
    paintMarks(pen, scales, series.error, (op) => series.severity[op] === severity, shape, STATES[state].tone);
  }
}

export function paintRing(pen, series, scales, op, tone) {
  if (!(op >= scales.first && op < scales.end)) return;
  pen.strokeStyle = themeValue(tone);
  pen.lineWidth = 1.5;
  pen.beginPath();
  pen.arc(
    scales.x(op),
    Number.isNaN(series.error[op]) ? scales.bottom : scales.y(series.error[op]),
    10,
    0,
    2 * Math.PI,
  );
  pen.stroke();
}
