// Searching, filtering and sorting the tensors of a run.
import { SEVERITY } from "./states.js";

export class TableQuery {
  #run;
  #texts;

  constructor(run) {
    this.#run = run;
    this.listed = run.opOf.map((_, tensor) => tensor).filter((tensor) => !run.isPassedOn(tensor));
  }

  // The tensors that pass, in order. Each word of `search` must occur. `sort` is a column, after "-" for descending.
  rows({ search = "", state, role, phase, sort = "" }) {
    const run = this.#run;
    const { state: states, role: roles } = run.tensors;
    const phases = run.ops.phase;
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const texts = words.length > 0 && this.#searchTexts();
    const rows = [];
    for (const t of this.listed) {
      if ((state && states[t] !== state) || (role && roles[t] !== role)) continue;
      if ((phase && phases[run.opOf[t]] !== phase) || (texts && !words.every((word) => texts[t].includes(word)))) {
        continue;
      }
      rows.push(t);
    }
    return rows.length > 0 ? this.#sorted(rows, sort.replace("-", ""), sort.startsWith("-") ? -1 : 1) : rows;
  }

  #searchTexts() {
    const run = this.#run;
    const { count, goldenName, alias, form, goldenForm } = run.tensors;
    const { type, fused } = run.ops;
    return this.#texts ??= Array.from({ length: count }, (_, t) => {
      const op = run.opOf[t];
      const parts = [run.tensorName(t), goldenName[t], alias[t], form[t] ?? goldenForm[t], type[op], fused[op]];
      return parts.join(" ").toLowerCase();
    });
  }

  // A number for each tensor, or nothing if no such column sorts.
  #keys(column) {
    const run = this.#run;
    const ranks = (texts) => {
      const distinct = [...new Set(texts)].sort(new Intl.Collator("en", { numeric: true }).compare);
      const rankOf = new Map(distinct.map((text, rank) => [text, rank]));
      return texts.map((text) => rankOf.get(text));
    };
    if (column === "order") return run.opOf.map((_, tensor) => tensor);
    if (column === "state") return run.tensors.state.map((state) => SEVERITY[state]);
    if (column === "form") return ranks(run.tensors.form);
    if (column === "name") {
      const byOperator = ranks(run.names);
      return run.opOf.map((op) => byOperator[op]);
    }
    return run.tensors[column] instanceof Float64Array ? run.tensors[column] : undefined;
  }

  // Tensors without a value come last either way.
  #sorted(rows, column, direction) {
    const keys = this.#keys(column);
    if (!keys) return rows;
    const known = rows.filter((t) => !Number.isNaN(keys[t])).sort((a, b) => direction * (keys[a] - keys[b]) || a - b);
    return known.concat(rows.filter((t) => Number.isNaN(keys[t])));
  }
}
