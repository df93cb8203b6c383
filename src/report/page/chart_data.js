// What the chart of a run shows, and where.
import { NONE } from "./run.js";
import { SEVERITY } from "./states.js";

// An array for each quantity, by operator of the target; NaN where there is none.
export function chartSeries(run) {
  const count = run.head.targetOperators;
  const [error, expected, own] = [0, 1, 2].map(() => new Float64Array(count).fill(NaN));
  const severity = new Uint8Array(count);
  const { error: errors, expected: limits, own: ownErrors, state } = run.tensors;
  let [least, most] = [Infinity, 0];
  const reach = (value) => {
    if (!(value > 0 && value < Infinity)) return;
    least = Math.min(least, value);
    most = Math.max(most, value);
  };
  for (let op = 0; op < count; op++) {
    for (let t = run.firstTensor[op]; t < run.firstTensor[op + 1]; t++) {
      if (ownErrors[t] >= (own[op] || 0)) own[op] = ownErrors[t];
    }
    if (own[op] < Infinity) most = Math.max(most, own[op]);
    const shown = run.shownTensor[op];
    if (shown === NONE) continue;
    severity[op] = SEVERITY[state[shown]];
    reach(error[op] = errors[shown]);
    // A limit means nothing for a tensor that was excused from it.
    if (state[shown] !== "ignored") reach(expected[op] = limits[shown]);
  }
  const top = most > 0 ? Math.min(Math.floor(Math.log10(most) + 0.15) + 1, 6) : 0;
  // Errors far below every limit are no news, and would flatten the rest. They gather on the lowest line.
  const leastLimit = expected.reduce((lowest, limit) => (limit > 0 ? Math.min(lowest, limit) : lowest), Infinity);
  const lowest = leastLimit < Infinity ? Math.max(least, leastLimit / 100) : least;
  const bottom = Math.max(Math.min(Math.floor(Math.log10(lowest)), top - 3), top - 18);
  const backward = run.ops.phase?.slice(0, count).map((phase) => phase === "backward") ?? [];
  return { count, error, expected, own, severity, backward, top, bottom, infinite: error.includes(Infinity) };
}

// Maps the operators [first, end) and their errors to pixels. Zero has a line below the log scale, and infinity one
// above it.
export function chartScales(series, [first, end], width, height) {
  const box = { left: 64, right: width - 10, top: 26, bottom: height - 40 };
  const [high, low] = [box.top + (series.infinite ? 24 : 0), box.bottom - 26];
  const perOperator = (box.right - box.left) / Math.max(end - first, 1);
  const perDecade = (low - high) / (series.top - series.bottom);
  const y = (error) => {
    if (error === 0) return box.bottom - 8;
    if (error === Infinity) return box.top + 6;
    return Math.max(high, Math.min(low, low - (Math.log10(error) - series.bottom) * perDecade));
  };
  const x = (op) => box.left + (op + 0.5 - first) * perOperator;
  const opAt = (pixel) => Math.max(first, Math.min(end - 1, first + Math.floor((pixel - box.left) / perOperator)));
  return { ...box, first, end, perOperator, perDecade, x, y, opAt };
}

// The operator whose mark is nearest to a point, with a little favour for a faulty one.
export function nearestOperator(series, scales, pointX, pointY) {
  let [nearest, least] = [scales.opAt(pointX), 14];
  for (let op = scales.opAt(pointX - 14); op <= scales.opAt(pointX + 14); op++) {
    const favour = series.severity[op] === SEVERITY.faulty ? 6 : 0;
    const distance = Math.hypot(scales.x(op) - pointX, scales.y(series.error[op]) - pointY) - favour;
    if (distance < least) [nearest, least] = [op, distance];
  }
  return nearest;
}
