// A list of any length that holds only the rows in sight, with a cursor for the keyboard.
import { make } from "./dom.js";

const ROW_PX = 28;
const SPARE_ROWS = 2;
// Browsers cap an element's height. A longer list scrolls by more than a pixel for each.
const TALLEST_PX = 12e6;

export class VirtualList {
  #frame;
  #body = make("div.rows", { role: "presentation" });
  #rows = new Map();
  #count = 0;
  #owner;
  cursor = 0;

  // `owner` has makeRow(index) and activate(index, event). It may have key(event), which says whether it took the key.
  constructor(frame, owner) {
    this.#frame = frame;
    this.#owner = owner;
    frame.append(this.#body);
    frame.addEventListener("scroll", () => this.#paint(), { passive: true });
    frame.addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.#paint()).observe(frame);
  }

  // Makes the rows anew.
  reset(count = this.#count) {
    this.#count = count;
    this.cursor = Math.max(0, Math.min(this.cursor, count - 1));
    this.#body.style.height = `${Math.min(count * ROW_PX, TALLEST_PX)}px`;
    this.#body.replaceChildren();
    this.#rows.clear();
    this.#paint();
  }

  // Moves the cursor, and scrolls if it is out of sight.
  moveTo(index, { centre = false } = {}) {
    this.cursor = Math.max(0, Math.min(index, this.#count - 1));
    const top = this.cursor * ROW_PX;
    const offset = this.#frame.scrollTop * this.#speed();
    const room = this.#room() - ROW_PX;
    if (top < offset || top > offset + room) {
      this.#frame.scrollTop = (top - (centre ? room / 2 : top < offset ? 0 : room)) / this.#speed();
    }
    this.#paint();
  }

  // A header takes one row's height.
  #room() {
    return this.#frame.clientHeight - (this.#body.previousElementSibling ? ROW_PX : 0);
  }

  #speed() {
    const height = this.#count * ROW_PX;
    return height <= TALLEST_PX ? 1 : (height - this.#room()) / (TALLEST_PX - this.#room());
  }

  #paint() {
    const scrolled = this.#frame.scrollTop;
    const offset = scrolled * this.#speed();
    const first = Math.max(0, Math.floor(offset / ROW_PX) - SPARE_ROWS);
    const end = Math.min(this.#count, Math.ceil((offset + this.#room()) / ROW_PX) + SPARE_ROWS);
    for (const [index, row] of this.#rows) {
      if (index >= first && index < end) continue;
      row.remove();
      this.#rows.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      const row = this.#rows.get(index) ?? this.#add(index);
      row.style.top = `${index * ROW_PX - offset + scrolled}px`;
      row.classList.toggle("cursor", index === this.cursor);
    }
    this.#frame.setAttribute("aria-activedescendant", this.#rows.get(this.cursor)?.id ?? "");
  }

  #add(index) {
    const row = this.#owner.makeRow(index);
    row.id = `${this.#frame.id}-row-${index}`;
    row.addEventListener("click", (event) => {
      this.cursor = index;
      this.#owner.activate(index, event);
    });
    this.#body.insertBefore(row, this.#rows.get(index + 1) ?? null);
    this.#rows.set(index, row);
    return row;
  }

  #key(event) {
    if (event.target !== this.#frame || this.#count === 0 || event.altKey) return;
    const page = Math.floor(this.#room() / ROW_PX);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    if (event.key in steps) this.moveTo(this.cursor + steps[event.key]);
    else if (event.key === "Enter" || event.key === " ") this.#owner.activate(this.cursor, event);
    else if (!this.#owner.key?.(event)) return;
    event.preventDefault();
  }
}
