// The section "Side by side": the pairs of two implementations, and the error of each token along the model.
import { choose, linkTo } from "./address.js";
import { paintWith, repaint, rule, themeValue, write } from "./canvas.js";
import { byId, fill, lineName, smallTable, tableRow } from "./dom.js";
import { heatRamp } from "./heat_map.js";
import { real } from "./packing.js";
import { SEVERITY, stateMark, STATES } from "./states.js";
import { errorText, shortened } from "./words.js";

const PORT_MARGIN = 56;
const PAIRS_AROUND = 6;

export class PortView {
  #run;
  #port;
  #pairs = [];
  #op;
  #rails = byId("port-rails");
  #map = byId("token-map");

  constructor() {
    paintWith(this.#rails, (...size) => this.#paintRails(...size));
    paintWith(this.#map, (...size) => this.#paintTokens(...size));
    this.#rails.addEventListener("click", ({ offsetX }) => {
      const node = this.#shareAt(this.#rails, offsetX) * this.#port.targetNodes;
      this.#open((this.#pairs.find(({ target }) => target >= node) ?? this.#pairs.at(-1)).op);
    });
    this.#map.addEventListener("click", (event) => this.#open(this.#cellAt(event).op));
    this.#map.addEventListener("pointermove", (event) => {
      const { op, band, level } = this.#cellAt(event);
      const error = level === null ? "not compared" : errorText(10 ** (level / 100));
      this.#map.title = `${shortened(this.#run.names[op])}, ${this.#port.bands[band]}: ${error}`;
    });
  }

  setRun(run) {
    this.#run = run;
    this.#port = run.head.port;
    this.#pairs = (this.#port?.pairs ?? []).map(([op, target, golden, state, error, view]) => (
      { op, target, golden, state, error: real(error), view }
    ));
    byId("port").hidden = byId("to-port").hidden = this.#pairs.length === 0;
    byId("token-card").hidden = !(this.#port?.columns.length > 0);
    repaint(this.#map);
  }

  show({ op }) {
    if (this.#pairs.length === 0) return;
    this.#op = op;
    const next = this.#pairs.findIndex((pair) => pair.op >= op);
    const middle = next < 0 ? this.#pairs.length - 1 : next;
    const row = (pair) => {
      const link = linkTo({ run: this.#run.number, op: pair.op }, lineName(this.#run.names[pair.op]));
      const cells = [stateMark(pair.state), link, errorText(pair.error), pair.view];
      return tableRow(cells, { "aria-current": pair.op === op ? "true" : undefined });
    };
    const near = this.#pairs.slice(Math.max(0, middle - PAIRS_AROUND), middle + PAIRS_AROUND + 1);
    fill(byId("port-pairs"), smallTable(["State", "Target", "Error", "Pair"], near.map(row)));
    repaint(this.#rails);
  }

  #open(op) {
    choose({ op, tensor: "", at: "" });
  }

  #shareAt(canvas, x) {
    return Math.min(Math.max((x - PORT_MARGIN) / (canvas.clientWidth - PORT_MARGIN), 0), 0.9999);
  }

  #cellAt({ offsetX, offsetY }) {
    const { columns, bands } = this.#port;
    const [op, levels] = columns[Math.floor(this.#shareAt(this.#map, offsetX) * columns.length)];
    const band = Math.min(Math.floor(offsetY / this.#map.clientHeight * bands.length), bands.length - 1);
    return { op, band, level: levels[band] ?? null };
  }

  // Worse pairs are drawn later, so that they stay in sight.
  #paintRails(pen, width, height) {
    if (this.#pairs.length === 0) return;
    const [top, bottom] = [12, height - 12];
    const xOf = (node, count) => PORT_MARGIN + (node + 0.5) / count * (width - PORT_MARGIN);
    const draw = (pair, tone) =>
      rule(pen, xOf(pair.target, this.#port.targetNodes), top, xOf(pair.golden, this.#port.goldenNodes), bottom, tone);
    for (const [name, y] of [["target", top], ["golden", bottom]]) {
      write(pen, name, 0, y, "left");
      rule(pen, PORT_MARGIN, y, width, y, "muted");
    }
    for (const pair of this.#pairs.toSorted((a, b) => SEVERITY[a.state] - SEVERITY[b.state])) {
      pen.lineWidth = pair.state === "faulty" ? 3 : 1;
      draw(pair, STATES[pair.state].tone);
    }
    pen.lineWidth = 1;
    for (const pair of this.#pairs.filter(({ op, state }) => op === this.#op && state !== "faulty")) draw(pair, "ink");
  }

  // The scale spans at least two decades, so that even rounding looks even.
  #paintTokens(pen, width, height) {
    if (!(this.#port?.columns.length > 0)) return;
    const { columns, bands } = this.#port;
    const levels = columns.flatMap(([, cells]) => cells).filter((level) => level !== null).sort((a, b) => a - b);
    const low = Math.max(levels[Math.floor(levels.length / 20)], -700);
    const high = Math.max(Math.min(levels.at(-1), 0), low + 200);
    const colour = heatRamp();
    const [across, down] = [(width - PORT_MARGIN) / columns.length, height / bands.length];
    columns.forEach(([, cells], column) =>
      cells.forEach((level, band) => {
        pen.fillStyle = level === null ? themeValue("wash") : colour(Math.max(level - low, 0) / (high - low));
        pen.fillRect(PORT_MARGIN + column * across, band * down, Math.ceil(across), Math.ceil(down));
      })
    );
    write(pen, "first", 0, 8, "left");
    write(pen, "last", 0, height - 8, "left");
    const [from, to] = [low, high].map((level) => errorText(10 ** (level / 100)));
    byId("token-scale").textContent = `Colours run from ${from} to ${to}. Hover for a token's error.`;
  }
}
