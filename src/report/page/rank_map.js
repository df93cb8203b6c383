// The section "Across the ranks": hovering and choosing.
import { choose } from "./address.js";
import { paintWith, repaint } from "./canvas.js";
import { byId, fill, make } from "./dom.js";
import {
  CELL_STATES,
  cellError,
  cellOfOperator,
  eventsOf,
  firstOperatorOfCell,
  gridScales,
  MOST_RANKS_WITH_ARROWS,
  paintGrid,
  paintSpot,
  rankGrid,
} from "./rank_grid.js";
import { stateBadge, stateMark, toned } from "./states.js";
import { counted, errorText, grouped, shortened } from "./words.js";

const SNAP_PX = 7;

class RankMapView {
  #canvas = byId("rank-map");
  #runs;
  #grid;
  #scales;
  #origins;
  #chosen;
  #hovered;
  #backdrop; // All but the frames, so that hovering costs little.

  constructor({ runs, result }) {
    this.#runs = runs;
    this.#grid = rankGrid(result.rankMap);
    this.#origins = [...eventsOf(this.#grid)].filter(({ begins }) => begins);
    const first = this.#origins.find(({ row }) => row.run === result.findings[0]?.run) ?? this.#origins[0];
    this.#chosen = first ? this.#spotOf(first) : { step: 0, place: 0, cell: 0 };
    const listen = (name, listener) => this.#canvas.addEventListener(name, listener);
    listen("pointermove", (event) => this.#point(this.#spotAt(event)));
    listen("pointerleave", () => this.#point(undefined));
    listen("click", (event) => this.#open(this.#spotAt(event)));
    listen("keydown", (event) => this.#key(event));
    this.#canvas.style.height = `${this.#grid.height}px`;
    paintWith(this.#canvas, (pen, width) => {
      this.#scales = gridScales(this.#grid, width);
      paintGrid(pen, this.#grid, this.#scales);
      this.#backdrop = new OffscreenCanvas(pen.canvas.width, pen.canvas.height);
      this.#backdrop.getContext("2d").drawImage(pen.canvas, 0, 0);
      this.#point(this.#hovered);
    });
    repaint(this.#canvas);
  }

  #spotOf({ step, place, row, event }) {
    return { step, place, cell: cellOfOperator(row, event.op) };
  }

  // One rank of many is thinner than its mark.
  #spotAt({ offsetX, offsetY }) {
    const distance = ({ step, place, event }) => {
      const [x, y] = this.#scales.pointOf(step, place, event.op);
      return Math.hypot(x - offsetX, y - offsetY);
    };
    const near = this.#origins.filter((one) => distance(one) < SNAP_PX).sort((a, b) => distance(a) - distance(b));
    return near.length > 0 ? this.#spotOf(near[0]) : this.#scales.spotAt(offsetX, offsetY);
  }

  // `run` is negative if the page lacks it.
  #describe({ step, place, cell }) {
    const row = this.#grid.rows[step][place];
    const event = row?.events.findLast(({ op }) => cellOfOperator(row, op) === cell);
    return { row, event, run: this.#runs.findIndex(({ name, kept }) => kept && name === row?.run) };
  }

  #readout(spot) {
    const { row, event, run } = this.#describe(spot);
    if (!row) return `rank ${this.#grid.ranks[spot.place]} was not compared in this step`;
    const [first, last] = [firstOperatorOfCell(row, spot.cell) + 1, firstOperatorOfCell(row, spot.cell + 1)];
    const error = cellError(row, spot.cell);
    return [
      `${row.run} · ${first === last ? "operator" : `operators ${grouped(first)} to`} ${grouped(last)} `,
      stateBadge(CELL_STATES[row.states[spot.cell]]),
      error > 0 && ` · largest error ${errorText(error)}`,
      event && (event.from === null ? " · begins in " : ` · arrives from rank ${event.from} in `),
      event && make("code", {}, shortened(event.name)),
      run < 0 && " · this run's details are left out",
    ];
  }

  #point(hovered) {
    this.#hovered = hovered;
    const pen = this.#canvas.getContext("2d");
    const size = [this.#backdrop.width / devicePixelRatio, this.#backdrop.height / devicePixelRatio];
    pen.clearRect(0, 0, ...size);
    pen.drawImage(this.#backdrop, 0, 0, ...size);
    if (hovered) paintSpot(pen, this.#grid, this.#scales, hovered, "muted");
    if (document.activeElement === this.#canvas) paintSpot(pen, this.#grid, this.#scales, this.#chosen, "ink");
    fill(byId("rank-readout"), this.#readout(hovered ?? this.#chosen));
    this.#canvas.title = hovered ? byId("rank-readout").textContent : "";
  }

  #open(spot) {
    this.#chosen = spot;
    const { row, event, run } = this.#describe(spot);
    if (run >= 0) choose({ run, op: event?.op ?? firstOperatorOfCell(row, spot.cell), tensor: "", at: "operators" });
    this.#point(undefined);
  }

  // Left and Right go on into the next step.
  #move(right, down) {
    const { rows, ranks, steps } = this.#grid;
    const clamp = (value, count) => Math.max(0, Math.min(count - 1, value));
    const cellsAt = (step, place) => rows[step][place]?.states.length ?? 1;
    const { step, place: from, cell } = this.#chosen;
    const place = clamp(from + down, ranks.length);
    const cells = cellsAt(step, place);
    const wanted = Math.floor((cell + 0.5) * cells / cellsAt(step, from)) + right;
    const next = clamp(step + (wanted < 0 ? -1 : wanted >= cells ? 1 : 0), steps.length);
    const entry = next < step ? cellsAt(next, place) - 1 : 0;
    this.#chosen = { step: next, place, cell: next === step ? clamp(wanted, cells) : entry };
    this.#point(undefined);
  }

  #key(event) {
    const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const stride = event.shiftKey ? 16 : 1;
    if (event.key in directions) this.#move(directions[event.key][0] * stride, directions[event.key][1] * stride);
    else if (event.key === "Enter") this.#open(this.#chosen);
    else return;
    event.preventDefault();
  }
}

export function showRankMap(report) {
  const { rows, stepsLeftOut } = report.result.rankMap;
  if (rows.length === 0) return;
  byId("ranks").hidden = byId("to-ranks").hidden = false;
  const item = (...content) => make("li", {}, content);
  const swatch = (letter, tone, text) =>
    rows.some(({ states }) => states.includes(letter)) && item(make("span.swatch", toned(tone)), text);
  const few = new Set(rows.map(({ rank }) => rank)).size <= MOST_RANKS_WITH_ARROWS;
  const events = rows.flatMap((row) => row.events);
  fill(
    byId("rank-legend"),
    events.some(({ from }) => from === null) && item(stateMark("faulty"), "an error begins"),
    few && events.some(({ from }) => from !== null) && item(stateMark("inherited"), "it arrives from another rank"),
    swatch("i", "spread", "inherited"),
    swatch("r", "reference", "within what is allowed"),
    swatch("e", "line", "identical"),
    swatch("n", "wash", "not compared"),
    stepsLeftOut > 0 && item(`${counted(stepsLeftOut, "step")} left out`),
  );
  new RankMapView(report);
}
