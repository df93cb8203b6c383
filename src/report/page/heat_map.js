// Where in a tensor the error lies.
import { picture, themeValue, ticks, write, writeUpwards } from "./canvas.js";
import { make } from "./dom.js";
import { real } from "./packing.js";
import { toned } from "./states.js";
import { errorText, grouped, numberText } from "./words.js";

// Gives the colour for a share from 0 to 1.
export function heatRamp() {
  const stops = themeValue("heat").split(/\s+/).map((hex) =>
    [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16))
  );
  return (share) => {
    const place = Math.min(share, 1) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return `rgb(${stops[below].map((from, i) => Math.round(from + (stops[below + 1][i] - from) * (place - below)))})`;
  };
}

function heatBox(width, height) {
  return { left: 52, top: 6, width: width - 52 - 12, height: height - 6 - 36 };
}

// Where a position of an axis starts, in a side of `size` pixels.
const edge = (axis, position, size) => Math.round(Math.min(position, axis.length) / axis.length * size);

function paintHeat(pen, box, { rows, columns, cells }, topLevel) {
  const colour = heatRamp();
  const special = { inf: themeValue("nonfinite"), nan: themeValue("line") };
  cells.forEach((level, cell) => {
    const [row, column] = [Math.floor(cell / columns.cells), cell % columns.cells];
    const [x, right] = [column, column + 1].map((at) => edge(columns, at * columns.step, box.width));
    const [y, bottom] = [row, row + 1].map((at) => edge(rows, at * rows.step, box.height));
    pen.fillStyle = special[level] ?? colour(level && level / topLevel);
    // The last cell of an axis may be thinner than a pixel, and is just where tiles go wrong.
    const [width, height] = [Math.max(right - x, 2), Math.max(bottom - y, 2)];
    pen.fillRect(box.left + Math.min(x, box.width - width), box.top + Math.min(y, box.height - height), width, height);
  });
  pen.strokeStyle = themeValue("line");
  pen.strokeRect(box.left - 0.5, box.top - 0.5, box.width + 1, box.height + 1);
}

function paintHeatAxes(pen, box, { rows, columns }) {
  const title = (axis) => `axis ${axis.axis} (${grouped(axis.length)} long)`;
  const labels = (axis, size, spacing) =>
    ticks(0, axis.length - 1, size / spacing, 1).map((at) => [grouped(at), (at + 0.5) / axis.length * size]);
  if (columns.axis >= 0) {
    for (const [text, x] of labels(columns, box.width, 50)) write(pen, text, box.left + x, box.top + box.height + 11);
    write(pen, title(columns), box.left + box.width / 2, box.top + box.height + 28);
  }
  if (rows.axis >= 0) {
    for (const [text, y] of labels(rows, box.height, 22)) write(pen, text, box.left - 5, box.top + y, "right");
    writeUpwards(pen, title(rows), 7, box.top + box.height / 2);
  }
}

function cellText(view, row, column, amount) {
  const { rows, columns, cells } = view.heat;
  const place = view.shape.map((length) => (length === 1 ? "0" : ":"));
  for (const [axis, cell] of [[rows, row], [columns, column]]) {
    const [first, last] = [cell * axis.step, Math.min((cell + 1) * axis.step, axis.length) - 1];
    if (axis.axis >= 0) place[axis.axis] = first === last ? first : `${first}-${last}`;
  }
  const level = cells[row * columns.cells + column];
  const special = { inf: "NaN or infinity on one side", nan: "no finite element was read" };
  return `[${place.join(", ")}]: ${special[level] ?? `off by ${amount(level)}`}`;
}

// The level that a tenth of the warm cells pass. A scale up to the very hottest would leave most of a bad region pale.
function usualPeak(cells) {
  const warm = cells.filter((level) => level > 50).sort((a, b) => b - a);
  return warm[Math.floor(warm.length / 10)] ?? 1000;
}

// The scale reaches at least to the relative error `floor`, so that healthy noise looks faint.
export function heatMap(view, floor, caption) {
  const { heat } = view;
  const amount = (level) => {
    const error = level / 1000 * heat.hottest;
    return view.rms > 0 ? errorText(error / view.rms) : numberText(error, 3);
  };
  const floorLevel = 1000 * floor * real(view.rms) / heat.hottest;
  const topLevel = Math.max(usualPeak(heat.cells), Number.isFinite(floorLevel) ? floorLevel : 0);
  const canvas = picture(`Heat map of the error. The worst cell is off by ${amount(1000)}.`, (pen, width, height) => {
    paintHeat(pen, heatBox(width, height), heat, topLevel);
    paintHeatAxes(pen, heatBox(width, height), heat);
  });
  canvas.classList.add("heat");
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const box = heatBox(canvas.clientWidth, canvas.clientHeight);
    const shares = [(offsetY - box.top) / box.height, (offsetX - box.left) / box.width];
    const [row, column] = [heat.rows, heat.columns].map((axis, i) => Math.floor(shares[i] * axis.length / axis.step));
    canvas.title = shares.every((share) => share >= 0 && share < 1) ? cellText(view, row, column, amount) : "";
  });
  const ramp = picture("Colour scale", (pen, width, height) => {
    const colour = heatRamp();
    for (let x = 0; x < width; x++) {
      pen.fillStyle = colour(x / width);
      pen.fillRect(x, 0, 1, height);
    }
  });
  ramp.classList.add("ramp");
  const swatch = (level, tone, text) =>
    heat.cells.includes(level) && make("span", {}, make("span.swatch", toned(tone)), text);
  const scale = make(
    "div.scale.hint",
    {},
    heat.hottest > 0 &&
      [
        make("span", {}, "0"),
        ramp,
        make(
          "span",
          {},
          `${topLevel < 1000 ? "≥ " : ""}${amount(topLevel)}${view.rms > 0 ? " of a typical element" : ""}`,
        ),
      ],
    swatch("inf", "nonfinite", "NaN or infinity"),
    swatch("nan", "line", "masked or not read"),
  );
  return make("figure", {}, caption, canvas, scale);
}
