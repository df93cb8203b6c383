// One pair of runs, decoded when it is chosen. Operators and tensors are numbers that index the columns of two tables.
import { joinTable, readBlocks } from "./packing.js";
import { SEVERITY, STATE_NAMES } from "./states.js";

export const NONE = -1;

export const readHead = async (number) => (await readBlocks(`head-${number}`))[0].head;

export class Run {
  static async read(number, report) {
    const [head, blocks] = await Promise.all([readHead(number), readBlocks(`operators-${number}`)]);
    return new Run(number, report, head, blocks);
  }

  constructor(number, report, head, blocks) {
    this.number = number;
    this.head = head;
    this.names = blocks.flatMap((block) => block.head.names);
    this.ops = joinTable(blocks, 0);
    this.tensors = joinTable(blocks, 1);
    this.#linkTensors();
    const revised = this.#revise(report.result.revisions, report.runs[number].name);
    this.#judgeOperators();
    this.#placeFindings(report.result.findings, report.runs[number].name, revised);
    this.insides = new Map(head.insides.map((inside) => [this.tensorAt(inside.at), inside]));
  }

  #linkTensors() {
    const { count, tensorCount } = this.ops;
    this.firstTensor = new Uint32Array(count + 1);
    this.opOf = new Uint32Array(this.tensors.count);
    for (let op = 0; op < count; op++) {
      this.firstTensor[op + 1] = this.firstTensor[op] + tensorCount[op];
      this.opOf.fill(op, this.firstTensor[op], this.firstTensor[op + 1]);
    }
  }

  // A run is written before the other ranks have had their say. Gives the tensors whose state they change, by name.
  #revise(revisions, runName) {
    const states = new Map(revisions.filter(([run]) => run === runName).map(([, tensor, state]) => [tensor, state]));
    const revised = new Map();
    for (let tensor = 0; revised.size < states.size && tensor < this.tensors.count; tensor++) {
      const name = this.tensorName(tensor);
      if (!states.has(name) || revised.has(name)) continue;
      this.tensors.state[tensor] = states.get(name);
      revised.set(name, tensor);
    }
    return revised;
  }

  // An operator has the worst state of its values. It is shown by a faulty tensor, or else by its worst output.
  #judgeOperators() {
    const { state, role, error } = this.tensors;
    const { count, arguments: scalars } = this.ops;
    this.severity = new Uint8Array(count);
    this.shownTensor = new Int32Array(count).fill(NONE);
    const weight = (t) => (state[t] === "faulty" ? 3 : role[t] !== "output" ? 0 : state[t] === "ignored" ? 1 : 2);
    for (let op = 0; op < count; op++) {
      let severity = this.firstTensor[op] === this.firstTensor[op + 1] ? SEVERITY.identical : 0;
      let shown = NONE;
      for (let t = this.firstTensor[op]; t < this.firstTensor[op + 1]; t++) {
        if (!this.isPassedOn(t)) severity = Math.max(severity, SEVERITY[state[t]]);
        if (Number.isNaN(error[t]) || weight(t) === 0) continue;
        if (shown === NONE || (weight(t) - weight(shown) || error[t] - error[shown]) > 0) shown = t;
      }
      if (scalars[op].some((scalar) => scalar[3] === "faulty")) severity = SEVERITY.faulty;
      this.severity[op] = severity;
      this.shownTensor[op] = shown;
    }
  }

  // Gives `marks`, the places of the findings that were reported, since merging over ranks drops some.
  #placeFindings(findings, runName, revised) {
    const numbers = new Map();
    findings.forEach((finding, index) => {
      for (const place of [finding, ...finding.places]) {
        if (place.run === runName) numbers.set(`${place.op}\n${place.tensor}`, index);
      }
    });
    this.marks = this.head.marks.flatMap((mark) => {
      const finding = numbers.get(`${mark.op}\n${mark.tensor}`);
      if (finding === undefined) return [];
      const blamed = this.names[mark.at.op] === mark.op ? mark.at.op : this.names.indexOf(mark.op);
      return [{ finding, blamed, op: mark.at.op, tensor: this.tensorAt(mark.at) }];
    });
    // Only all ranks together show a replica that is off, so its run has no mark for it.
    findings.forEach(({ cause, run, tensor: name }, finding) => {
      const tensor = revised.get(name);
      if (cause !== "replica" || run !== runName || tensor === undefined) return;
      this.marks.push({ finding, blamed: this.opOf[tensor], op: this.opOf[tensor], tensor });
    });
    for (const { blamed } of this.marks) this.severity[blamed] = SEVERITY.faulty;
  }

  tensorAt({ op, tensor }) {
    return tensor === null ? NONE : this.firstTensor[op] + tensor;
  }

  tensorsOf(op) {
    return Array.from({ length: this.ops.tensorCount[op] }, (_, i) => this.firstTensor[op] + i);
  }

  tensorName(tensor) {
    return this.names[this.opOf[tensor]] + (this.tensors.suffix[tensor] ?? "");
  }

  stateOf(op) {
    return STATE_NAMES[this.severity[op]];
  }

  errorOf(op) {
    return this.shownTensor[op] === NONE ? NaN : this.tensors.error[this.shownTensor[op]];
  }

  // A graph's input needs no partner of its own.
  isPassedOn(tensor) {
    return this.tensors.state[tensor] === "target_only" && this.tensors.producer[tensor] > 0;
  }

  // Earlier rounding can account for more than a fault adds, which then shows only in the replay.
  failsOnlyReplay(tensor) {
    if (tensor === NONE) return false;
    const { state, error, expected, own, ownLimit } = this.tensors;
    return state[tensor] === "faulty" && error[tensor] <= expected[tensor] && own[tensor] > ownLimit[tensor];
  }

  // The other operators whose tensors show this one's error, such as the end of its quantized region.
  measuredAt(op) {
    const found = new Set(this.marks.filter((mark) => mark.blamed === op).map((mark) => mark.op));
    if (this.head.hasEdges && this.shownTensor[op] === NONE) {
      this.ops.fused.forEach((names, other) => names?.includes(this.names[op]) && found.add(other));
    }
    return [...found].filter((other) => other !== op);
  }

  producersOf(op) {
    return [...new Set(this.tensorsOf(op).map((tensor) => this.tensors.producer[tensor] - 1))].filter((at) => at >= 0);
  }

  consumersOf(op) {
    const consumers = new Set();
    this.tensors.producer?.forEach((producer, tensor) => producer === op + 1 && consumers.add(this.opOf[tensor]));
    return [...consumers];
  }

  // The operator to open first: that of the first finding, or else the one with the largest error.
  firstChoice() {
    if (this.marks.length > 0) return this.marks.reduce((a, b) => (b.finding < a.finding ? b : a)).op;
    if (this.head.insides.length > 0) return this.head.insides[0].at.op;
    let worst = this.ops.count > 0 ? 0 : NONE;
    for (let op = 0; op < this.ops.count; op++) {
      if (this.errorOf(op) > (this.errorOf(worst) || 0)) worst = op;
    }
    return worst;
  }
}
