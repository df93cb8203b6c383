// The states of a tensor, from the mildest to the worst. Each has a word, a shape and a colour of theme.css.
import { make } from "./dom.js";

export const STATES = {
  ignored: { word: "ignored", shape: "–", tone: "identical" },
  identical: { word: "identical", shape: "=", tone: "identical" },
  golden_only: { word: "golden only", shape: "○", tone: "identical" },
  target_only: { word: "target only", shape: "○", tone: "identical" },
  rounding: { word: "rounding", shape: "●", tone: "rounding" },
  not_compared: { word: "not compared", shape: "?", tone: "unchecked" },
  inherited: { word: "inherited", shape: "▲", tone: "inherited" },
  faulty: { word: "faulty", shape: "◆", tone: "faulty" },
};
export const STATE_NAMES = Object.keys(STATES);
export const SEVERITY = Object.fromEntries(STATE_NAMES.map((name, rank) => [name, rank]));

export const toned = (tone) => ({ style: `--tone: var(--${tone})` });

export function stateMark(state) {
  const { word, shape, tone } = STATES[state];
  return make("span.mark", { ...toned(tone), role: "img", "aria-label": word, title: word }, shape);
}

export function stateBadge(state) {
  const { word, shape, tone } = STATES[state];
  return make("span.state", toned(tone), `${shape} ${word}`);
}
