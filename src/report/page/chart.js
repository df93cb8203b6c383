// The section "Error along the run": hovering, zooming and choosing.
import { choose } from "./address.js";
import { paintWith, repaint, themeValue } from "./canvas.js";
import { chartScales, chartSeries, nearestOperator } from "./chart_data.js";
import { paintChart, paintRing } from "./chart_paint.js";
import { byId, fill, make } from "./dom.js";
import { NONE } from "./run.js";
import { SEVERITY, stateBadge, stateMark, toned } from "./states.js";
import { errorText, grouped, shortened } from "./words.js";

const FEWEST_OPERATORS = 8;
const DRAG_PX = 6;

export class ChartView {
  #canvas = byId("chart");
  #rounding;
  #run;
  #series;
  #range;
  #scales;
  #chosen = NONE;
  #hovered = NONE;
  #drag; // From and to, in pixels.
  #backdrop; // All but the rings, so that hovering costs little.

  // `rounding` says what explains the errors, such as "bfloat16 rounding".
  constructor(rounding) {
    this.#rounding = rounding;
    const listen = (name, listener) => this.#canvas.addEventListener(name, listener, { passive: false });
    listen("pointerdown", (event) => this.#press(event));
    listen("pointermove", (event) => this.#move(event));
    listen("pointerup", (event) => this.#release(event));
    for (const name of ["pointerleave", "pointercancel"]) listen(name, () => this.#leave());
    listen("wheel", (event) => this.#wheel(event));
    listen("keydown", (event) => this.#key(event));
    for (const [id, factor] of Object.entries({ "zoom-in": 0.4, "zoom-out": 2.5, "zoom-all": Infinity })) {
      byId(id).addEventListener("click", () => this.#zoom(factor));
    }
  }

  setRun(run) {
    this.#run = run;
    this.#series = chartSeries(run);
    this.#range = [0, this.#series.count];
    this.#hovered = NONE;
    this.#showLegend();
    paintWith(this.#canvas, (pen, width, height) => {
      this.#scales = chartScales(this.#series, this.#range, width, height);
      paintChart(pen, this.#series, this.#scales, run.marks);
      this.#backdrop = new OffscreenCanvas(pen.canvas.width, pen.canvas.height);
      this.#backdrop.getContext("2d").drawImage(pen.canvas, 0, 0);
      this.#paintOverlay();
    });
    // The first painting comes when the canvas gets its size.
    if (this.#backdrop) repaint(this.#canvas);
  }

  show({ op }) {
    this.#chosen = op;
    const [first, end] = this.#range;
    if (op < this.#series.count && (op < first || op >= end)) this.#setRange(op - (end - first) / 2, end - first);
    this.#paintOverlay();
  }

  #showLegend() {
    const { severity, error, own, backward } = this.#series;
    const meanings = {
      faulty: "introduces an error",
      inherited: "inherits one",
      rounding: "within what is allowed",
      identical: "identical",
      ignored: "ignored",
    };
    const occurs = (state) => severity.some((rank, op) => rank === SEVERITY[state] && !Number.isNaN(error[op]));
    const item = (...content) => make("li", {}, content);
    const inputs = this.#run.tensors.onGoldenInputs?.includes(1)
      ? "when given the golden's inputs"
      : "against a float64 replay";
    fill(
      byId("legend"),
      Object.entries(meanings).map(([state, text]) => occurs(state) && item(stateMark(state), text)),
      own.some((value) => value >= 0) && item(make("span.mark", toned("ink"), "+"), `own error, ${inputs}`),
      item(make("span.swatch", toned("band")), `what ${this.#rounding} allows`),
      backward.includes(true) && item(make("span.swatch", toned("shade")), "backward"),
    );
  }

  #paintOverlay() {
    if (!this.#backdrop) return;
    const pen = this.#canvas.getContext("2d");
    const size = [this.#backdrop.width / devicePixelRatio, this.#backdrop.height / devicePixelRatio];
    pen.clearRect(0, 0, ...size);
    pen.drawImage(this.#backdrop, 0, 0, ...size);
    if (this.#drag) {
      pen.fillStyle = themeValue("grid");
      pen.fillRect(this.#drag[0], 0, this.#drag[1] - this.#drag[0], this.#scales.bottom);
    }
    paintRing(pen, this.#series, this.#scales, this.#hovered, "muted");
    paintRing(pen, this.#series, this.#scales, this.#chosen, "ink");
    this.#showReadout(this.#hovered === NONE ? this.#chosen : this.#hovered);
  }

  #showReadout(op) {
    if (!(op >= 0 && op < this.#series.count)) return fill(byId("chart-readout"));
    const { error, expected, own } = this.#series;
    const measures = [["error", error], ["allowed", expected], ["own error", own]]
      .map(([label, values]) => values[op] >= 0 && ` · ${label} ${errorText(values[op])}`);
    const shown = this.#run.shownTensor[op];
    if (this.#run.failsOnlyReplay(shown)) {
      measures.push(`, which is over its own limit of ${errorText(this.#run.tensors.ownLimit[shown])}`);
    }
    const name = make("code", {}, shortened(this.#run.names[op]));
    fill(byId("chart-readout"), `${grouped(op + 1)}. `, name, " ", stateBadge(this.#run.stateOf(op)), measures);
  }

  #setRange(first, length) {
    const { count } = this.#series;
    const span = Math.min(count, Math.max(FEWEST_OPERATORS, Math.round(length)));
    const start = Math.max(0, Math.min(count - span, Math.round(first)));
    this.#range = [start, start + span];
    repaint(this.#canvas);
  }

  // Keeps the operator `about` where it is.
  #zoom(factor, about = this.#chosen) {
    const [first, end] = this.#range;
    const fixed = about >= first && about < end ? about + 0.5 : (first + end) / 2;
    const span = Math.min(this.#series.count, Math.max(FEWEST_OPERATORS, (end - first) * factor));
    this.#setRange(fixed - (fixed - first) / (end - first) * span, span);
  }

  #press(event) {
    if (event.button !== 0) return;
    this.#canvas.setPointerCapture(event.pointerId);
    this.#drag = [event.offsetX, event.offsetX];
  }

  #move({ offsetX, offsetY }) {
    if (this.#drag) this.#drag[1] = offsetX;
    this.#hovered = nearestOperator(this.#series, this.#scales, offsetX, offsetY);
    this.#paintOverlay();
  }

  #leave() {
    this.#drag = undefined;
    this.#hovered = NONE;
    this.#paintOverlay();
  }

  #release({ offsetX, offsetY }) {
    if (!this.#drag) return;
    const [left, right] = this.#drag.toSorted((a, b) => a - b);
    const { opAt } = this.#scales;
    this.#drag = undefined;
    if (right - left > DRAG_PX) return this.#setRange(opAt(left), opAt(right) + 1 - opAt(left));
    this.#open(nearestOperator(this.#series, this.#scales, offsetX, offsetY));
    byId("operator").scrollIntoView({ block: "nearest" });
  }

  // A plain wheel scrolls the page. A pinch arrives with Ctrl.
  #wheel(event) {
    if (!event.ctrlKey) return;
    event.preventDefault();
    this.#zoom(event.deltaY < 0 ? 0.8 : 1.25, this.#scales.opAt(event.offsetX));
  }

  #open(op, changes, options) {
    const within = Math.max(0, Math.min(this.#series.count - 1, op));
    choose({ run: this.#run.number, op: within, tensor: "", ...changes }, options);
  }

  #key(event) {
    const stride = event.shiftKey ? Math.ceil((this.#range[1] - this.#range[0]) / 20) : 1;
    const steps = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity };
    const factors = { "+": 0.4, "=": 0.4, "-": 2.5, 0: Infinity };
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    this.#hovered = NONE;
    if (event.key in steps) this.#open(this.#chosen + steps[event.key], {}, { replace: true });
    else if (event.key in factors) this.#zoom(factors[event.key]);
    else if (event.key === "Enter") this.#open(this.#chosen, { at: "operators" });
    else return;
    event.preventDefault();
  }
}
