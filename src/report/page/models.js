// What a comparison of two models adds: how good the outputs are, and which layers lose most.
import { choose } from "./address.js";
import { byId, fill, make, smallTable, tableRow } from "./dom.js";
import { real } from "./packing.js";
import { counted, errorText, grouped, shortened } from "./words.js";

function modelCard(title, hint, titles, rows) {
  const table = make("div.tall", {}, smallTable(titles, rows));
  return rows.length > 0 && make("div.card.stack", {}, make("h2", {}, title), make("p.hint", {}, hint), table);
}

function outputRow({ name, error, agreeing, rows, exact, divergence }) {
  const agreement = `${grouped(agreeing)} of ${counted(rows, exact ? "element" : "row")}`;
  return tableRow([
    make("span.name", {}, shortened(name)),
    errorText(real(error)),
    rows > 0 && agreement,
    divergence !== null && real(divergence).toPrecision(2),
  ]);
}

// The ranking goes by a layer's effect on the outputs where that was measured.
const weightOf = ({ effect, error }) => real(effect ?? error);

function costRow(cost, largest) {
  const { op, precision, error, effect, remaining } = cost;
  const click = (event) => {
    event.preventDefault();
    choose({ op: "", tensor: "", name: op, at: "operators" });
  };
  const link = make("a.name", { href: `#${new URLSearchParams({ name: op, at: "operators" })}`, click }, shortened(op));
  const bar = make("meter", {
    value: Math.min(1, weightOf(cost) / largest) || 0,
    "aria-label": "share of the largest",
  });
  const effects = effect === null ? [] : [errorText(real(effect)), errorText(real(remaining))];
  return tableRow([link, precision, errorText(real(error)), ...effects, bar]);
}

export function showModels({ outputs, costliest, seed, notes }) {
  const remarks = seed ? [`the inputs are random, from --seed ${seed}`, ...notes] : notes;
  const hasEffects = costliest.some(({ effect }) => effect !== null);
  const largest = Math.max(...costliest.map(weightOf).filter(Number.isFinite));
  const cards = [
    modelCard(
      "Outputs",
      "The error is that of the worst sample. A row agrees if its largest element is at the same place.",
      [
        "output",
        "error",
        "top-1 agrees in",
        outputs.some(({ divergence }) => divergence !== null) ? "KL divergence" : "",
      ],
      outputs.map(outputRow),
    ),
    modelCard(
      hasEffects ? "Layers that cost the outputs most" : "Layers that lose most by themselves",
      hasEffects
        ? "What is left is the outputs' error if this layer and those above it are kept in a wider type."
        : "Each was given the golden's inputs. These are the first to keep in a wider type.",
      ["layer", "runs in", "own error", ...(hasEffects ? ["effect", "left"] : []), ""],
      costliest.map((cost) => costRow(cost, largest)),
    ),
  ];
  fill(
    byId("models"),
    cards.some(Boolean) && make("div.pair", {}, cards),
    remarks.map((text) => make("p.hint", {}, `Note: ${text.replace(/\.$/, "")}.`)),
  );
}
