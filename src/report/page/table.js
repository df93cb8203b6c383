// The section "Every tensor".
import { choose, placeOfTensor } from "./address.js";
import { byId, fill, lineName, make } from "./dom.js";
import { STATE_NAMES, stateBadge, STATES } from "./states.js";
import { TableQuery } from "./table_query.js";
import { VirtualList } from "./virtual_list.js";
import { counted, errorText, grouped, measureText, shortened } from "./words.js";

const FILTERS = ["search", "state", "role", "phase"];
// The first click on a column sorts it as `sort` says, which puts the worst first.
const COLUMNS = [
  { sort: "order", title: "op", cell: (run, t) => grouped(run.opOf[t] + 1) },
  { sort: "name", title: "tensor", cell: (run, t) => lineName(shortened(run.tensorName(t))) },
  { sort: "-state", title: "state", cell: (run, t) => stateBadge(run.tensors.state[t]) },
  { sort: "-error", title: "error", cell: (run, t) => errorText(run.tensors.error[t]) },
  { sort: "-expected", title: "allowed", cell: (run, t) => errorText(run.tensors.expected[t]) },
  { sort: "-own", title: "own error", cell: (run, t) => errorText(run.tensors.own[t]) },
  { sort: "cosine", title: "cosine", cell: (run, t) => measureText(run.tensors.cosine[t], 6) },
  { sort: "-maxAbs", title: "max abs", cell: (run, t) => measureText(run.tensors.maxAbs[t], 3) },
  { sort: "form", title: "type and shape", cell: (run, t) => run.tensors.form[t] ?? run.tensors.goldenForm[t] },
];

const reversed = (sort) => (sort.startsWith("-") ? sort.slice(1) : `-${sort}`);

export class TableView {
  #list = new VirtualList(byId("table"), this);
  #run;
  #query;
  #asked;
  #rows = [];
  #sort;
  #chosen;

  constructor() {
    for (const id of FILTERS) {
      byId(id).addEventListener("input", ({ target }) => choose({ [id]: target.value }, { replace: true }));
    }
    const header = ({ sort, title }) => {
      const click = () => choose({ sort: this.#sort === sort ? reversed(sort) : sort }, { replace: true });
      return make("div", { role: "columnheader" }, make("button", { click }, title));
    };
    fill(byId("table-head"), COLUMNS.map(header));
  }

  setRun(run) {
    this.#run = run;
    this.#query = new TableQuery(run);
    this.#asked = undefined;
    const counts = Object.fromEntries(STATE_NAMES.map((state) => [state, 0]));
    for (const tensor of this.#query.listed) counts[run.tensors.state[tensor]]++;
    const option = (state) => make("option", { value: state }, `${STATES[state].word} (${grouped(counts[state])})`);
    fill(byId("state"), make("option", { value: "" }, "Every state"), STATE_NAMES.toReversed().map(option));
  }

  show(choice) {
    const asked = JSON.stringify([...FILTERS, "sort"].map((key) => choice[key]));
    const [sameRows, sameTensor] = [asked === this.#asked, choice.tensor === this.#chosen];
    const isNewQuery = !sameRows && this.#asked !== undefined;
    [this.#asked, this.#chosen] = [asked, choice.tensor];
    if (sameRows && sameTensor) return;
    if (!sameRows) this.#ask(choice);
    this.#list.reset(this.#rows.length);
    this.#list.moveTo(isNewQuery ? 0 : this.#rows.indexOf(this.#chosen), { centre: true });
  }

  #ask(choice) {
    this.#rows = this.#query.rows(choice);
    this.#sort = choice.sort ?? "order";
    for (const id of FILTERS) {
      // Setting even the same text would end the composing of a Chinese word.
      if (byId(id).value !== (choice[id] ?? "")) byId(id).value = choice[id] ?? "";
    }
    COLUMNS.forEach(({ sort }, i) => {
      const direction = this.#sort.startsWith("-") ? "descending" : "ascending";
      byId("table-head").children[i].ariaSort = [sort, reversed(sort)].includes(this.#sort) ? direction : null;
    });
    byId("table").ariaRowCount = this.#rows.length + 1;
    const all = counted(this.#query.listed.length, "tensor");
    byId("table-count").textContent = `${grouped(this.#rows.length)} of ${all}`;
  }

  makeRow(index) {
    const [run, tensor] = [this.#run, this.#rows[index]];
    const title = [shortened(run.tensorName(tensor), 400), run.tensors.note[tensor]].filter(Boolean).join("\n");
    return make(
      "div.row",
      { role: "row", title, "aria-rowindex": index + 2, "aria-selected": tensor === this.#chosen },
      COLUMNS.map(({ cell }) => make("div", { role: "gridcell" }, cell(run, tensor))),
    );
  }

  activate(index) {
    // Back then returns to the table.
    choose({ at: "tensors" }, { replace: true });
    choose({ ...placeOfTensor(this.#run, this.#rows[index]), at: "operators" });
  }
}
