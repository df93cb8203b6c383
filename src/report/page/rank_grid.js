// The map of ranks against execution order: where things lie, and how they are drawn. Steps stand side by side.
import { rule, themeValue, ticks, write, writeUpwards } from "./canvas.js";
import { real } from "./packing.js";
import { STATES } from "./states.js";

// From the mildest to the worst, by the letter that a row has for each of its cells.
export const CELL_STATES = { n: "not_compared", e: "identical", r: "rounding", i: "inherited", f: "faulty" };

const MAP_BOX = { left: 56, right: 10, top: 22, bottom: 24, gap: 12, tallestRow: 26, tallest: 512 };
export const MOST_RANKS_WITH_ARROWS = 32;

// `rows[step][place]` is missing where that rank was not compared. Ranks and steps are places in their lists.
export function rankGrid(map) {
  const steps = [...new Set(map.rows.map(({ step }) => step))];
  const ranks = [...new Set(map.rows.map(({ rank }) => rank))].sort((a, b) => a - b);
  const placeOf = new Map(ranks.map((rank, place) => [rank, place]));
  const rows = steps.map(() => new Array(ranks.length));
  for (const row of map.rows) rows[steps.indexOf(row.step)][placeOf.get(row.rank)] = row;
  const rowHeight = Math.min(MAP_BOX.tallestRow, MAP_BOX.tallest / ranks.length);
  return { steps, ranks, placeOf, rows, rowHeight, height: MAP_BOX.top + rowHeight * ranks.length + MAP_BOX.bottom };
}

export const cellOfOperator = (row, op) => Math.floor(op * row.states.length / row.ops);
export const firstOperatorOfCell = (row, cell) => Math.ceil(cell * row.ops / row.states.length);
// A row has hundredths of a decade.
export const cellError = (row, cell) => 10 ** (real(row.errors[cell]) / 100);

export function gridScales(grid, width) {
  const stride = (width - MAP_BOX.left - MAP_BOX.right + MAP_BOX.gap) / grid.steps.length;
  const panel = stride - MAP_BOX.gap;
  const x = (step, share) => MAP_BOX.left + step * stride + share * panel;
  const y = (place) => MAP_BOX.top + place * grid.rowHeight;
  const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  const spotAt = (pointX, pointY) => {
    const step = within((pointX - MAP_BOX.left) / stride, grid.steps.length);
    const place = within((pointY - MAP_BOX.top) / grid.rowHeight, grid.ranks.length);
    const cells = grid.rows[step][place]?.states.length ?? 1;
    return { step, place, cell: within((pointX - x(step, 0)) / panel * cells, cells) };
  };
  const pointOf = (step, place, op) => [x(step, (op + 0.5) / grid.rows[step][place].ops), y(place + 0.5)];
  return { x, y, panel, spotAt, pointOf };
}

export function* eventsOf(grid) {
  for (const [step, rows] of grid.rows.entries()) {
    for (const [place, row] of rows.entries()) {
      for (const event of row?.events ?? []) yield { step, place, row, event, begins: event.from === null };
    }
  }
}

// Neighbours of one state are one rectangle. Where ranks share a line of pixels, the worst is drawn last.
function paintCells(pen, grid, scales) {
  const fills = { n: "wash", e: "line", r: "reference", i: "spread", f: "faulty" };
  const height = grid.rowHeight > 6 ? grid.rowHeight - 2 : Math.max(1, grid.rowHeight);
  for (const [letter, tone] of Object.entries(fills)) {
    pen.fillStyle = themeValue(tone);
    const stretches = new RegExp(`${letter}+`, "g");
    grid.rows.forEach((rows, step) =>
      rows.forEach(({ states }, place) => {
        const top = Math.floor(scales.y(place)) + (grid.rowHeight > 6 ? 1 : 0);
        for (const { index, 0: { length } } of states.matchAll(stretches)) {
          const [from, to] = [index, index + length].map((cell) => Math.round(scales.x(step, cell / states.length)));
          pen.fillRect(from, top, Math.max(1, to - from), Math.ceil(height));
        }
      })
    );
  }
}

function paintGridAxes(pen, grid, scales) {
  const count = grid.ranks.length;
  for (const place of ticks(0, count - 1, count * grid.rowHeight / 22, 1)) {
    write(pen, grid.ranks[place], scales.x(0, 0) - 8, scales.y(place + 0.5), "right");
  }
  writeUpwards(pen, "rank", 8, scales.y(count / 2));
  grid.steps.forEach((number, step) => number !== null && write(pen, `step ${number}`, scales.x(step, 0.5), 10));
  const middle = (scales.x(0, 0) + scales.x(grid.steps.length - 1, 1)) / 2;
  write(pen, "each rank's operators, in the order in which they ran", middle, scales.y(count) + 14);
}

// From where the giver went wrong, which may be before this step.
function paintArrow(pen, grid, scales, { step, place, event }) {
  const giver = grid.placeOf.get(event.from);
  const start = grid.rows[step][giver]?.events[0];
  const from = start ? scales.pointOf(step, giver, start.op) : [scales.x(step, 0), scales.y(giver + 0.5)];
  const to = scales.pointOf(step, place, event.op);
  rule(pen, from[0], from[1], to[0], to[1], "ink", [3, 3]);
}

function paintEvents(pen, grid, scales) {
  const events = [...eventsOf(grid)];
  const few = grid.ranks.length <= MOST_RANKS_WITH_ARROWS;
  for (const one of events) if (few && !one.begins) paintArrow(pen, grid, scales, one);
  const taken = new Set();
  pen.font = `${few ? 17 : 15}px ${themeValue("sans")}`;
  pen.lineWidth = 3;
  pen.textAlign = "center";
  pen.strokeStyle = themeValue("card");
  for (const { step, place, event, begins } of events.toSorted((a, b) => Number(a.begins) - Number(b.begins))) {
    const [x, y] = scales.pointOf(step, place, event.op);
    const spot = [begins, Math.round(x / 8), Math.round(y / 12)].join();
    if (taken.has(spot) || !(few || begins)) continue;
    taken.add(spot);
    const { shape, tone } = STATES[begins ? "faulty" : "inherited"];
    pen.strokeText(shape, x, y);
    write(pen, shape, x, y, "center", tone);
  }
}

export function paintGrid(pen, grid, scales) {
  paintCells(pen, grid, scales);
  paintGridAxes(pen, grid, scales);
  paintEvents(pen, grid, scales);
}

export function paintSpot(pen, grid, scales, { step, place, cell }, tone) {
  const cells = grid.rows[step][place]?.states.length ?? 1;
  const [width, height] = [Math.max(5, scales.panel / cells), Math.max(5, grid.rowHeight)];
  pen.strokeStyle = themeValue(tone);
  pen.lineWidth = 1.5;
  pen.strokeRect(scales.x(step, (cell + 0.5) / cells) - width / 2, scales.y(place + 0.5) - height / 2, width, height);
}
