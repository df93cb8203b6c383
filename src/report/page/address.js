// What is chosen lives in the address, after the "#", so that it can be shared, and Back undoes a choice. Views change
// the address, and main.js redraws them from it.
import { make } from "./dom.js";

let onAddress = () => {};

export const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressText(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== "" && value !== undefined);
  return `#${new URLSearchParams(given)}`;
}

// Small steps, such as typed letters, `replace` the last entry of the history. `at` names a section to scroll to.
export function choose(changes, { replace = false } = {}) {
  const text = addressText({ ...readAddress(), at: "", ..."op" in changes && { name: "" }, ...changes });
  history[replace || text === location.hash ? "replaceState" : "pushState"](null, "", text);
  onAddress();
}

export function watchAddress(listener) {
  onAddress = listener;
  addEventListener("popstate", listener);
}

// A link to an operator, or to one of its tensors by its place among them. A `name` may stand for `op`.
export function linkTo({ run, op, name = "", tensor = null, at = "" }, ...children) {
  const fields = { run, op, name, tensor: tensor ?? "", at };
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(fields);
  };
  return make("a", { href: addressText(fields), click }, children);
}

export function placeOfTensor(run, tensor) {
  const op = run.opOf[tensor];
  return { run: run.number, op, tensor: tensor - run.firstTensor[op] };
}
