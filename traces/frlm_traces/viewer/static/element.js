// What the five elements share: a canvas that fits its panel, and targets for pointer and keys.
//
// A target is a rectangle that stands for a span. A subclass draws what holds still in `backdrop`,
// which is kept until the data or the view changes, and what moves with the clock in `draw`.

import { Brush, paletteVersion } from "./brush.js";
import { byId } from "./dom.js";

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const tip = byId("tip");
let tipped = null; // [element, row, column] of the target that the tip is about

export class Element {
  rows = []; // of targets: { x, y, width, height, span, label }
  headPx = 0; // so much of its top stays in view while the panel scrolls
  #head = new Brush();
  #backdrop = new Brush();
  #backdropKey;
  #cursor = null; // [row, column], once a key has moved it

  constructor(canvas, viewer) {
    Object.assign(this, {
      canvas,
      viewer,
      film: viewer.film,
      clock: viewer.clock,
      brush: new Brush(canvas),
    });
    new ResizeObserver(() => viewer.redraw()).observe(canvas.parentElement);
    this.#head.canvas.className = "head";
    this.#head.canvas.ariaHidden = "true";
    canvas.before(this.#head.canvas);
    canvas.addEventListener("pointermove", (event) => this.#hover(event));
    canvas.addEventListener("pointerleave", hideTip);
    canvas.addEventListener("click", (event) => this.#click(event));
    canvas.addEventListener("keydown", (event) => this.#move(event));
    canvas.addEventListener("focus", () => viewer.redraw());
    canvas.addEventListener("blur", () => {
      hideTip();
      viewer.redraw();
    });
  }

  isOverHead(event) {
    return event.offsetY - this.canvas.parentElement.scrollTop < this.headPx;
  }

  /** Below this height, the panel scrolls. */
  minHeight() {
    return 0;
  }

  backdrop(_brush) {}

  draw(_brush, _moment) {}

  target(row, column) {
    return this.rows[row]?.[column];
  }

  /** The row and column of the target at a point, if there is one. */
  find(x, y) {
    for (const [row, targets] of this.rows.entries()) {
      const column = targets.findIndex(
        (it) => x >= it.x && x <= it.x + it.width && y >= it.y && y <= it.y + it.height,
      );
      if (column >= 0) return [row, column];
    }
  }

  /** Where the cursor lands in a row that it enters from another. */
  columnNear(row, from) {
    const distances = this.rows[row].map((it) => Math.abs(it.x - from.x));
    return distances.indexOf(Math.min(...distances));
  }

  reveal(_target) {}

  render(moment) {
    const panel = this.canvas.parentElement;
    const width = (this.width = panel.clientWidth);
    const height = (this.height = Math.max(panel.clientHeight - 1, this.minHeight()));
    const key = [
      width,
      height,
      devicePixelRatio,
      paletteVersion,
      this.film.version,
      this.clock.view,
    ].join();
    if (key !== this.#backdropKey) {
      this.#backdropKey = key;
      this.canvas.style.height = `${height}px`;
      this.#backdrop.clear(width, height);
      this.backdrop(this.#backdrop);
    }
    this.brush.clear(width, height);
    this.brush.paste(this.#backdrop, width, height);
    this.draw(this.brush, moment);
    this.#drawHead();
    if (tipped?.[0] === this) tip.textContent = this.target(...tipped.slice(1))?.label ?? "";
    const at = this.#cursor && this.canvas.matches(":focus") && this.target(...this.#cursor);
    if (at) this.brush.frame(at.x - 1, at.y - 1, at.width + 2, at.height + 2, "ink", { weight: 2 });
  }

  #drawHead() {
    const head = this.#head;
    head.canvas.hidden = !this.headPx || this.height <= this.canvas.parentElement.clientHeight;
    if (head.canvas.hidden) return;
    Object.assign(head.canvas.style, {
      height: `${this.headPx}px`,
      marginBottom: `-${this.headPx}px`,
    });
    head.clear(this.width, this.headPx);
    head.paste(this.brush, this.width, this.height);
  }

  #under(event) {
    return this.isOverHead(event) ? undefined : this.find(event.offsetX, event.offsetY);
  }

  #hover(event) {
    const place = this.#under(event);
    this.canvas.style.cursor = place ? "pointer" : "";
    if (place) showTip(this, place, event.clientX, event.clientY);
    else hideTip();
  }

  #click(event) {
    this.#cursor = this.#under(event) ?? null;
    if (this.#cursor) this.viewer.select(this.target(...this.#cursor).span);
  }

  #move(event) {
    const filled = [...this.rows.keys()].filter((row) => this.rows[row].length);
    if (!(event.key in ARROWS) || !filled.length) return;
    event.preventDefault();
    const [down, right] = ARROWS[event.key].map((step) => step * (event.shiftKey ? 50 : 1));
    const from = this.#cursor && this.target(...this.#cursor);
    if (from) {
      const row = filled[clamp(filled.indexOf(this.#cursor[0]) + down, filled.length)];
      const column = row === this.#cursor[0] ? this.#cursor[1] + right : this.columnNear(row, from);
      this.#cursor = [row, clamp(column, this.rows[row].length)];
    } else this.#cursor = [filled[0], 0];

    this.reveal(this.target(...this.#cursor));
    const target = this.target(...this.#cursor),
      panel = this.canvas.parentElement;
    panel.scrollTop = target.y - panel.clientHeight / 2;
    const corner = this.canvas.getBoundingClientRect();
    showTip(this, this.#cursor, corner.x + target.x, corner.y + target.y + target.height);
    this.viewer.select(target.span);
  }
}

const clamp = (index, length) => Math.max(0, Math.min(index, length - 1));

function hideTip() {
  [tipped, tip.hidden] = [null, true];
}

function showTip(element, place, x, y) {
  tipped = [element, ...place];
  [tip.textContent, tip.hidden] = [element.target(...place).label, false];
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - 350))}px`;
  tip.style.top = `${y + 12}px`;
}
