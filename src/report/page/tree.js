// The tree of modules: folded, but for the way to the chosen operator.
import { choose } from "./address.js";
import { byId, lineName, make } from "./dom.js";
import { NONE } from "./run.js";
import { STATE_NAMES, stateMark, STATES, toned } from "./states.js";
import { TreeModel } from "./tree_model.js";
import { VirtualList } from "./virtual_list.js";
import { errorText, shortened } from "./words.js";

export class TreeView {
  #list = new VirtualList(byId("tree"), this);
  #run;
  #model;
  #open = new Set();
  #visible = [];
  #chosen;

  setRun(run) {
    this.#run = run;
    this.#model = new TreeModel(run);
    this.#open.clear();
    this.#chosen = undefined;
  }

  show({ op }) {
    if (op === this.#chosen) return;
    this.#chosen = op;
    const { parents } = this.#model;
    for (let node = parents[op] ?? NONE; node !== NONE; node = parents[node]) this.#open.add(node);
    this.#refresh();
    this.#list.moveTo(this.#visible.indexOf(op), { centre: true });
  }

  #refresh() {
    this.#visible = this.#model.visibleNodes(this.#open);
    this.#list.reset(this.#visible.length);
  }

  #toggle(node) {
    if (!this.#open.delete(node)) this.#open.add(node);
    this.#refresh();
  }

  makeRow(index) {
    const [model, node] = [this.#model, this.#visible[index]];
    const state = STATE_NAMES[model.severity[node]];
    const folds = model.children.has(node);
    const open = this.#open.has(node);
    const depth = model.depth(node);
    const attributes = {
      role: "treeitem",
      title: shortened(model.fullName(node), 400),
      style: `padding-left: ${4 + 14 * Math.min(depth, 14)}px`,
      "aria-level": depth + 1,
      "aria-expanded": folds ? open : undefined,
      "aria-selected": node === this.#chosen,
    };
    const stressed = state === "faulty" || state === "inherited";
    return make(
      "div.row",
      attributes,
      make("span.twisty", { "aria-hidden": true }, folds && (open ? "▾" : "▸")),
      stateMark(state),
      lineName(shortened(model.label(node)), toned(stressed ? STATES[state].tone : "ink")),
      model.isOperator(node) && make("span.hint", {}, errorText(this.#run.errorOf(node))),
    );
  }

  activate(index, event) {
    const node = this.#visible[index];
    const folding = event.target.matches(".twisty") || !this.#model.isOperator(node) || node === this.#chosen;
    if (folding && this.#model.children.has(node)) this.#toggle(node);
    else choose({ run: this.#run.number, op: node, tensor: "" });
  }

  key({ key }) {
    const node = this.#visible[this.#list.cursor];
    const open = this.#open.has(node);
    if (key === "ArrowRight" && this.#model.children.has(node)) {
      open ? this.#list.moveTo(this.#list.cursor + 1) : this.#toggle(node);
    } else if (key === "ArrowLeft" && (open || this.#model.parents[node] !== NONE)) {
      open ? this.#toggle(node) : this.#list.moveTo(this.#visible.indexOf(this.#model.parents[node]));
    }
    return key === "ArrowRight" || key === "ArrowLeft";
  }
}
