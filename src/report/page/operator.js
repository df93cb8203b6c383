// All that is known of the chosen operator.
import { linkTo, placeOfTensor } from "./address.js";
import { byId, facts, fill, folded, make, smallTable, tableRow } from "./dom.js";
import { stackList } from "./findings.js";
import { NONE } from "./run.js";
import { stateBadge, stateMark } from "./states.js";
import { errorText, measureText, numberText, shortened } from "./words.js";

const STATISTICS = ["Max", "Min", "Mean", "Norm"];

const nameList = (names) => make("span.name", {}, [...new Set(names)].join(", "));

function operatorFacts(run, op) {
  const { type, kind, phase, golden, pairedBy, fused } = run.ops;
  const neighbour = (other) => {
    const link = linkTo({ run: run.number, op: other }, make("span.name", {}, shortened(run.names[other])));
    return make(
      "div",
      {},
      stateMark(run.stateOf(other)),
      link,
      " ",
      make("span.hint", {}, errorText(run.errorOf(other))),
    );
  };
  const alone = op >= run.head.targetOperators ? "the target has no such operator" : "has no such operator";
  const partner = golden[op] === null ? "the same name" : golden[op].length > 0 ? nameList(golden[op]) : alone;
  const isFusion = fused[op]?.some((name) => name !== run.names[op]);
  const fusedAsGolden = isFusion && String(fused[op]) === String(golden[op]);
  const measuredAt = run.measuredAt(op);
  return facts([
    ["type", [type[op], kind[op] === "module" && " module", phase[op] === "backward" && ", backward"]],
    ["golden", !fusedAsGolden && partner],
    ["paired by", !["name", "origin"].includes(pairedBy[op]) && pairedBy[op]?.replace("_", " ")],
    ["fused from", isFusion && [nameList(fused[op]), fusedAsGolden && " in the golden"]],
    ["measured at", measuredAt.map(neighbour)],
    [
      "fault of",
      run.marks.filter((mark) => mark.op === op && mark.blamed !== op).map(({ blamed }) => neighbour(blamed)),
    ],
    ["producers", run.head.hasEdges && run.producersOf(op).map(neighbour)],
    ["consumers", run.head.hasEdges && run.consumersOf(op).map(neighbour)],
  ]);
}

function valueTable(run, op, chosen) {
  const { label, state, error, expected, own, form, goldenForm } = run.tensors;
  const rows = run.tensorsOf(op).map((tensor) => {
    const link = linkTo(placeOfTensor(run, tensor), shortened(label[tensor]));
    link.id = `value-${tensor}`;
    const errors = [error, expected, own].map((column) => errorText(column[tensor]));
    const badge = run.isPassedOn(tensor) ? make("span.hint", {}, "see its producer") : stateBadge(state[tensor]);
    const cells = [link, badge, ...errors, shortened(form[tensor] ?? goldenForm[tensor])];
    return tableRow(cells, { "aria-current": tensor === chosen });
  });
  return rows.length > 0 && smallTable(["tensor", "state", "error", "allowed", "own error", "type and shape"], rows);
}

function argumentTable(scalars) {
  const rows = scalars.map(([label, target, golden, state]) =>
    tableRow([
      label,
      stateBadge(state),
      ...[target, golden].map((text) => make("code", {}, shortened(text ?? "", 400))),
    ])
  );
  return rows.length > 0 && smallTable(["argument", "state", "target", "golden"], rows);
}

function statisticTable(tensors, tensor) {
  const row = (side, first, column) => {
    const cell = (name, i) =>
      tensors.recorded[tensor] >> first + i & 1 ? numberText(tensors[column(name)][tensor]) : "";
    return tableRow([side, ...STATISTICS.map(cell)]);
  };
  const rows = [row("target", 0, (name) => name.toLowerCase()), row("golden", 4, (name) => `golden${name}`)];
  return tensors.recorded[tensor] !== 0 && smallTable(["as recorded", ...STATISTICS], rows);
}

function tensorDetails(run, tensor) {
  const { label, note, goldenName, alias, form, goldenForm, own, ownLimit, onGoldenInputs, cosine, maxAbs } =
    run.tensors;
  const how = onGoldenInputs[tensor] ? "when run on the golden's inputs" : "against a float64 replay of its own inputs";
  const look = run.insides.has(tensor) && linkTo({ ...placeOfTensor(run, tensor), at: "inside" }, "Look inside");
  return [
    make("div.heading", {}, make("h4.long", {}, label[tensor]), look),
    facts([
      ["note", note[tensor] ?? (run.isPassedOn(tensor) && "it is its producer's output, and is judged there")],
      ["why faulty", run.failsOnlyReplay(tensor) && "earlier rounding could explain its error, but not its own error"],
      ["in the model", alias[tensor] && nameList([alias[tensor]])],
      ["in the golden", [
        goldenName[tensor] && [nameList([goldenName[tensor]]), " "],
        goldenForm[tensor] !== form[tensor] && goldenForm[tensor],
      ]],
      ["own error", own[tensor] >= 0 && `${errorText(own[tensor])} ${how}; ${errorText(ownLimit[tensor])} is allowed`],
      ["cosine", measureText(cosine[tensor], 6)],
      ["max abs error", measureText(maxAbs[tensor], 4)],
    ]),
    statisticTable(run.tensors, tensor),
  ];
}

export class OperatorView {
  #run;

  setRun(run) {
    this.#run = run;
  }

  show({ op, tensor }) {
    const run = this.#run;
    if (op === NONE) return fill(byId("operator"));
    const findings = new Set(
      run.marks.filter((mark) => mark.op === op || mark.blamed === op).map((mark) => mark.finding),
    );
    const numbers = [...findings].map((finding) => make("span.number", { title: "finding" }, finding + 1));
    const stack = run.ops.stack[op];
    const content = make(
      "div.stack",
      {},
      make(
        "div.heading",
        {},
        make("h3.long", {}, numbers, make("span.name", {}, run.names[op])),
        stateBadge(run.stateOf(op)),
      ),
      operatorFacts(run, op),
      valueTable(run, op, tensor),
      argumentTable(run.ops.arguments[op]),
      stack?.length > 0 && folded("Call stack, innermost first", () => stackList(stack)),
      tensor !== NONE && tensorDetails(run, tensor),
    );
    fill(byId("operator"), content);
  }
}
