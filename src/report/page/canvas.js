// Canvases that stay sharp, and follow their size and the colour scheme.
import { make } from "./dom.js";

export const themeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const painters = new WeakMap();
const sizeWatcher = new ResizeObserver((entries) => {
  for (const { target } of entries) target.isConnected ? repaint(target) : sizeWatcher.unobserve(target);
});
for (const query of ["(prefers-color-scheme: dark)", "print"]) {
  matchMedia(query).addEventListener("change", () => document.querySelectorAll("canvas").forEach(repaint));
}

export function repaint(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  if (width === 0 || !painters.has(canvas)) return;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${themeValue("sans")}`;
  pen.textBaseline = "middle";
  painters.get(canvas)(pen, width, height);
}

// `paint(pen, width, height)` works in CSS pixels.
export function paintWith(canvas, paint) {
  painters.set(canvas, paint);
  sizeWatcher.observe(canvas);
  return canvas;
}

export const picture = (label, paint) => paintWith(make("canvas", { role: "img", "aria-label": label }), paint);

export function write(pen, text, x, y, align = "center", tone = "muted") {
  pen.fillStyle = themeValue(tone);
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

export function writeUpwards(pen, text, x, y) {
  pen.save();
  pen.translate(x, y);
  pen.rotate(-Math.PI / 2);
  write(pen, text, 0, 0);
  pen.restore();
}

export function rule(pen, x1, y1, x2, y2, tone = "line", dashes = []) {
  pen.strokeStyle = themeValue(tone);
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x2, y2);
  pen.stroke();
  pen.setLineDash([]);
}

// Round numbers from low to high: at most about `most` of them, and no closer than `finest`.
export function ticks(low, high, most, finest = 0) {
  const rough = Math.max(high / most - low / most, finest);
  if (!(rough > 0)) return [low];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.max(0, Math.floor(high / step) - first + 1) }, (_, i) => (first + i) * step);
}
