// Numbers and names as text, in the manner of the screen.

const GROUPING = new Intl.NumberFormat("en-US");

export const grouped = (count) => GROUPING.format(count);
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

// A relative error to two digits; nothing where there is none.
export function errorText(error) {
  if (Number.isNaN(error)) return "";
  if (error === 0) return "0";
  if (error === Infinity) return "∞";
  if (error < 1e-4 || error >= 1e3) return error.toExponential(1);
  const percent = 100 * error;
  return `${percent >= 9.95 ? grouped(Math.round(percent)) : Number(percent.toPrecision(2))}%`;
}

export function numberText(number, digits = 5) {
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "∞");
  const rounded = Number(number.toPrecision(digits));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 10 ** Math.max(digits, 5));
  return plain ? String(rounded) : rounded.toExponential();
}

export const measureText = (number, digits) => (Number.isNaN(number) ? "" : numberText(number, digits));

// For one line: names tend to differ at both ends.
export function shortened(name, most = 120) {
  if (name.length <= most) return name;
  const characters = Array.from(name);
  return `${characters.slice(0, most / 2).join("")}…${characters.slice(-most / 2).join("")}`;
}
