// The section "Inside a tensor".
import { choose, linkTo, placeOfTensor } from "./address.js";
import { histograms, scatter } from "./distributions.js";
import { byId, fill, make, smallTable, tableRow } from "./dom.js";
import { heatMap } from "./heat_map.js";
import { real } from "./packing.js";
import { stateBadge, STATES, toned } from "./states.js";
import { errorText, grouped, numberText, shortened } from "./words.js";

const REFERENCES = {
  replay: "Against the replay: the operator recomputed in float64 from the target's own inputs. " +
    "It shows this operator's own error, and none that it inherited.",
  golden: "Against the golden. It shows all of the error, whether it was made here or inherited.",
};

function worstElements(view, reference) {
  if (view.worst.length === 0) return make("p.hint", {}, "No element that was read differs.");
  const rows = view.worst.map(([place, ...sides]) => {
    const [target, wanted] = sides.map(real);
    return tableRow([place, numberText(target, 8), numberText(wanted, 8), numberText(target - wanted, 3)]);
  });
  return smallTable(["at", "target", reference, "difference"], rows);
}

function remarksOn(inside, view) {
  const elements = view.shape.reduce((product, length) => product * length, 1);
  return [
    view.read < elements && ` Drawn from a sample: ${grouped(view.read)} of ${grouped(elements)} elements.`,
    view.nonfinite > 0 && ` NaN or infinity on one side only: ${grouped(view.nonfinite)} of the elements.`,
    inside.complex && " The last axis holds the real and the imaginary part.",
  ];
}

function figuresOf(view, reference, floor) {
  const caption = (title, ...hint) => make("figcaption", {}, make("h4", {}, title), make("p.hint", {}, hint));
  const unit = view.rms > 0 ? `, relative to the ${reference}'s typical element` : "";
  const sides = [make("span.swatch", toned("reference")), reference, make("span.swatch.outline", {}), "target"];
  return make(
    "div.figures",
    {},
    heatMap(view, floor, caption("Where the error lies", `Root mean square in each cell${unit}.`)),
    make("figure", {}, caption("Worst elements"), worstElements(view, reference)),
    make("figure", {}, caption("Values", sides), histograms(view, reference)),
    make(
      "figure",
      {},
      caption(`Target against ${reference}`, "Elements that agree lie on the dashed line."),
      scatter(view, reference),
    ),
  );
}

function showInside(run, tensor, against) {
  const inside = run.insides.get(tensor);
  const references = Object.keys(REFERENCES).filter((reference) => inside[reference]);
  const reference = references.includes(against) ? against : references[0];
  const { state, form, expected } = run.tensors;
  const switchTo = (other) => {
    const click = () => choose({ against: other }, { replace: true });
    return make("button", { id: `against-${other}`, "aria-pressed": other === reference, click }, `Against ${other}`);
  };
  const name = linkTo({ ...placeOfTensor(run, tensor), at: "operators" }, shortened(run.tensorName(tensor), 300));
  return [
    make(
      "div.heading",
      {},
      make(
        "h3",
        {},
        make("span.name", {}, name),
        " ",
        make("span.hint", {}, form[tensor]),
        " ",
        stateBadge(state[tensor]),
      ),
      references.length > 1 && make("div.controls", {}, references.map(switchTo)),
    ),
    make("p.hint", {}, REFERENCES[reference], remarksOn(inside, inside[reference])),
    figuresOf(inside[reference], reference, state[tensor] === "rounding" ? 3 * expected[tensor] : 0),
  ];
}

function whyNoInside(run) {
  if (!run.head.hasElements) {
    return 'These runs hold no elements to look at. To see inside a tensor, dump both with task "tensor" (tensors=True in Python).';
  }
  if (run.insides.size === 0) return "No pair of tensors differs in a way that can be drawn.";
  return "The report keeps pictures of the findings and of the few worst other operators. Choose one above.";
}

export class InsideView {
  #run;
  #shown;

  constructor() {
    byId("inside-choice").addEventListener("change", ({ target }) => {
      choose(placeOfTensor(this.#run, Number(target.value)));
    });
  }

  setRun(run) {
    this.#run = run;
    this.#shown = undefined;
    const { state, error } = run.tensors;
    const option = (tensor) => {
      const verdict = `${STATES[state[tensor]].word} ${errorText(error[tensor])}`;
      return make("option", { value: tensor }, `${shortened(run.tensorName(tensor), 80)} (${verdict})`);
    };
    const prompt = make("option", { value: "", disabled: "" }, "Choose a tensor");
    fill(byId("inside-choice"), prompt, [...run.insides.keys()].map(option));
    byId("inside-choice").hidden = run.insides.size === 0;
  }

  show({ op, tensor, against }) {
    const run = this.#run;
    const shown = [tensor, ...run.tensorsOf(op)].find((one) => run.insides.has(one));
    if (this.#shown === `${shown} ${against}`) return;
    this.#shown = `${shown} ${against}`;
    byId("inside-choice").value = shown ?? "";
    fill(
      byId("inside-body"),
      shown === undefined ? make("p.hint", {}, whyNoInside(run)) : showInside(run, shown, against),
    );
  }
}
