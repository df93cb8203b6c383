// What values a tensor holds: both sides' histograms, and one side against the other.
import { picture, rule, themeValue, ticks, write, writeUpwards } from "./canvas.js";
import { grouped, numberText } from "./words.js";

function plotBox(width, height) {
  return { left: 62, top: 8, right: width - 16, bottom: height - 36 };
}

// Round values, each with its share of the way from low to high.
function valueTicks({ low, high }, most) {
  const share = (value) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0);
  return ticks(low, high, most).map((value) => ({ text: numberText(value, 6), share: share(value) }));
}

function paintValueAxis(pen, box, view, title) {
  rule(pen, box.left, box.bottom + 0.5, box.right, box.bottom + 0.5);
  for (const { text, share } of valueTicks(view, (box.right - box.left) / 65)) {
    write(pen, text, box.left + share * (box.right - box.left), box.bottom + 11);
  }
  write(pen, title, (box.left + box.right) / 2, box.bottom + 28);
}

// Counts are on a log scale, since a fault is often a few elements in a tail.
export function histograms(view, reference) {
  return picture(`Histograms of the target and the ${reference}`, (pen, width, height) => {
    const box = plotBox(width, height);
    const most = Math.max(1, ...view.targetCounts, ...view.referenceCounts);
    const y = (count) => box.bottom - (count && Math.log(2 * count) / Math.log(2 * most)) * (box.bottom - box.top);
    const x = (bin) => box.left + bin / view.targetCounts.length * (box.right - box.left);
    const outline = (counts) => {
      pen.beginPath();
      pen.moveTo(box.left, box.bottom);
      counts.forEach((count, bin) => [bin, bin + 1].forEach((at) => pen.lineTo(x(at), y(count))));
      pen.lineTo(box.right, box.bottom);
    };
    for (let count = 1; count <= most; count *= 10) {
      rule(pen, box.left, y(count), box.right, y(count), "wash");
      write(pen, count < 1e5 ? grouped(count) : count.toExponential(), box.left - 5, y(count), "right");
    }
    writeUpwards(pen, "elements", 7, (box.top + box.bottom) / 2);
    paintValueAxis(pen, box, view, "value");
    outline(view.referenceCounts);
    pen.fillStyle = themeValue("reference");
    pen.fill();
    outline(view.targetCounts);
    pen.strokeStyle = themeValue("ink");
    pen.lineWidth = 1.5;
    pen.stroke();
  });
}

export function scatter(view, reference) {
  return picture(`The target's elements against the ${reference}'s`, (pen, width, height) => {
    const box = plotBox(width, height);
    const bins = view.targetCounts.length;
    const [across, up] = [(box.right - box.left) / bins, (box.bottom - box.top) / bins];
    const most = Math.max(2, ...view.jointCounts);
    paintValueAxis(pen, box, view, reference);
    rule(pen, box.left - 0.5, box.top, box.left - 0.5, box.bottom);
    for (const { text, share } of valueTicks(view, 6)) {
      write(pen, text, box.left - 5, box.bottom - share * (box.bottom - box.top), "right");
    }
    writeUpwards(pen, "target", 7, (box.top + box.bottom) / 2);
    rule(pen, box.left, box.bottom, box.right, box.top, "muted", [4, 4]);
    pen.fillStyle = themeValue("rounding");
    view.jointCounts.forEach((count, cell) => {
      if (count === 0) return;
      pen.globalAlpha = 0.45 + 0.55 * Math.log(count) / Math.log(most);
      pen.fillRect(box.left + cell % bins * across, box.bottom - (Math.floor(cell / bins) + 1) * up, across, up);
    });
  });
}
