// What a comparison of two models adds: how good the outputs are, and which layers lose most.
import { choose } from "./address.js";
import { byId, fill, make, smallTable, tableRow } from "./dom.js";
import { real } from "./packing.js";
import { counted, errorText, grouped, shortened } from "./words.js";

function modelCard(title, hint, titles, rows) {
  const table = make("div.tall", {}, smallTable(titles, rows));
  return rows.length > 0 && make("div.card.stack", {}, make("h2", {}, title), make("p.hint", {}, hint), table);
}

function outputRow({ name, error, agreeing, rows, exact }) {
  const agreement = `${grouped(agreeing)} of ${counted(rows, exact ? "element" : "row")}`;
  return tableRow([make("span.name", {}, shortened(name)), errorText(real(error)), rows > 0 && agreement]);
}

function costRow({ op, precision, error }) {
  const click = (event) => {
    event.preventDefault();
    choose({ op: "", tensor: "", name: op, at: "operators" });
  };
  const link = make("a.name", { href: `#${new URLSearchParams({ name: op, at: "operators" })}`, click }, shortened(op));
  return tableRow([link, precision, errorText(real(error))]);
}

export function showModels({ outputs, costliest, seed, notes }) {
  const remarks = seed ? [`the inputs are random, from --seed ${seed}`, ...notes] : notes;
  const cards = [
    modelCard(
      "Outputs",
      "The error is that of the worst sample. A row agrees if its largest element is at the same place.",
      ["output", "error", "top-1 agrees in"],
      outputs.map(outputRow),
    ),
    modelCard(
      "Layers that lose most by themselves",
      "Each was given the golden's inputs. These are the first to keep in a wider type.",
      ["layer", "runs in", "own error"],
      costliest.map(costRow),
    ),
  ];
  fill(
    byId("models"),
    cards.some(Boolean) && make("div.pair", {}, cards),
    remarks.map((text) => make("p.hint", {}, `Note: ${text.replace(/\.$/, "")}.`)),
  );
}
