// The tree of a run. Nodes are numbers: first the operators, then the groups that were made up for them.
import { NONE } from "./run.js";

// Deeper nesting than this is a loop in a damaged dump.
const DEEPEST = 100;

export class TreeModel {
  #run;
  #groups = new Map(); // By path.
  #groupNames = [];
  #prefixLengths = new Map(); // Of the operators whose groups spell the start of their names.
  roots = [];
  children = new Map();

  constructor(run) {
    this.#run = run;
    const { count, parent, parentName } = run.ops;
    this.parents = Array.from({ length: count }, (_, op) => parent[op] - 1);
    const recorded = this.parents.some((above, op) => above !== NONE || parentName[op] !== null);
    for (let op = 0; op < count; op++) {
      if (op >= run.head.targetOperators) this.parents[op] = this.#group("\ngolden", "only in the golden", NONE);
      else if (parentName[op] !== null) this.parents[op] = this.#group(parentName[op], parentName[op], NONE);
      else if (!recorded) this.#groupByName(op);
    }
    this.#link();
  }

  #group(path, name, above) {
    if (!this.#groups.has(path)) {
      this.#groups.set(path, this.parents.push(above) - 1);
      this.#groupNames.push(name);
    }
    return this.#groups.get(path);
  }

  // Graphs have names such as /layer.0/attn/MatMul, and checkpoints such as layers.0.mlp.weight. Calls of a framework
  // have dots that mean something else.
  #groupByName(op) {
    const name = this.#run.names[op];
    const separator = name.includes("/") ? "/" : this.#run.ops.kind[op] === "saved" ? "." : undefined;
    let start = 0;
    for (const part of name.split(separator, DEEPEST / 2).slice(0, -1)) {
      start += part.length + 1;
      if (part !== "") this.parents[op] = this.#group(name.slice(0, start), part, this.parents[op]);
    }
    if (start < name.length) this.#prefixLengths.set(op, start);
  }

  // Lists each node under its parent when its first operator runs, and passes the worst states up.
  #link() {
    const { parents } = this;
    const listed = new Uint8Array(parents.length);
    this.severity = new Uint8Array(parents.length);
    for (let op = 0; op < this.#run.ops.count; op++) {
      if (this.depth(op) >= DEEPEST) parents[op] = NONE;
    }
    for (let op = 0; op < this.#run.ops.count; op++) {
      for (let node = op; node !== NONE; node = parents[node]) {
        this.severity[node] = Math.max(this.severity[node], this.#run.severity[op]);
        if (listed[node]++ > 0) listed[node] = 1;
        else if (parents[node] === NONE) this.roots.push(node);
        else if (this.children.has(parents[node])) this.children.get(parents[node]).push(node);
        else this.children.set(parents[node], [node]);
      }
    }
  }

  depth(node) {
    let depth = 0;
    for (let above = this.parents[node]; above !== NONE && depth < DEEPEST; above = this.parents[above]) depth++;
    return depth;
  }

  isOperator(node) {
    return node < this.#run.ops.count;
  }

  fullName(node) {
    return this.isOperator(node) ? this.#run.names[node] : this.#groupNames[node - this.#run.ops.count];
  }

  // Without what the nodes above it say already: "fc.Linear.forward.0" in "Module.mlp.Block.forward.0".
  label(node) {
    const name = this.fullName(node);
    if (this.#prefixLengths.has(node)) return name.slice(this.#prefixLengths.get(node));
    if (this.parents[node] === NONE || this.#run.ops.kind[node] !== "module") return name;
    const path = this.fullName(this.parents[node]).split(".").slice(0, -3).join(".");
    return name.startsWith(`${path}.`) ? name.slice(path.length + 1) : name;
  }

  visibleNodes(open, nodes = this.roots, visible = []) {
    for (const node of nodes) {
      visible.push(node);
      if (open.has(node)) this.visibleNodes(open, this.children.get(node), visible);
    }
    return visible;
  }
}
