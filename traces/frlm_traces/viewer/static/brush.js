// Drawing on a canvas in CSS pixels, with colours by their names in viewer.css.

let palette = {};
export let paletteVersion = 0;

export function forgetPalette() {
  palette = {};
  paletteVersion++;
}

const variable = (name) =>
  (palette[name] ??= getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));

/** `length` characters of the text: its start, and if that lacks `keep`, the part around it. */
function shortened(text, length, keep) {
  if (keep < length) return `${text.slice(0, length)}…`;
  const head = Math.floor(length / 3),
    tail = length - head;
  const end = Math.min(text.length, keep + Math.ceil(tail / 2));
  return `${text.slice(0, head)}…${text.slice(end - tail, end)}${end < text.length ? "…" : ""}`;
}

export class Brush {
  constructor(canvas = document.createElement("canvas")) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
  }

  clear(width, height) {
    const { canvas, context } = this;
    const [across, down] = [width, height].map((size) =>
      Math.max(1, Math.round(size * devicePixelRatio)),
    );
    if (canvas.width !== across || canvas.height !== down)
      [canvas.width, canvas.height] = [across, down];
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
  }

  box(x, y, width, height, colour, { alpha = 1, radius = 0 } = {}) {
    const context = this.#begin(colour, alpha);
    if (!radius) return context.fillRect(x, y, width, height);
    context.roundRect(x, y, width, height, radius);
    context.fill();
  }

  frame(x, y, width, height, colour, { weight = 1, radius = 3 } = {}) {
    const context = this.#begin(colour, 1, weight);
    context.roundRect(x, y, width, height, radius);
    context.stroke();
  }

  dot(x, y, radius, colour, alpha = 1) {
    const context = this.#begin(colour, alpha);
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fill();
  }

  /** A curve that leaves and arrives level. `along` gives its points. */
  link([x0, y0], [x1, y1], colour, { weight = 1, alpha = 1 } = {}) {
    const context = this.#begin(colour, alpha, weight);
    context.moveTo(x0, y0);
    context.bezierCurveTo((x0 + x1) / 2, y0, (x0 + x1) / 2, y1, x1, y1);
    context.stroke();
  }

  /** Cuts the text to `room` pixels, but not its character at `keep`. Gives its width. */
  text(
    text,
    x,
    y,
    { colour = "ink", size = 11, bold = false, align = "left", room = Infinity, keep = 0 } = {},
  ) {
    const context = this.#begin(colour, 1);
    context.font = `${bold ? 600 : 400} ${size}px ${variable("sans")}`;
    context.textAlign = align;
    context.textBaseline = "middle";
    let [shown, { width }] = [text, context.measureText(text)];
    let length = Math.min(text.length - 1, Math.floor((text.length * room) / width));
    for (; width > room && length > 0; length--) {
      shown = shortened(text, length, keep);
      ({ width } = context.measureText(shown));
    }
    context.fillText(shown, x, y);
    return width;
  }

  paste(other, width, height) {
    this.context.globalAlpha = 1;
    this.context.drawImage(other.canvas, 0, 0, width, height);
  }

  /** Starts a path in that colour, and gives the context. */
  #begin(colour, alpha, weight = 1) {
    const { context } = this;
    context.fillStyle = context.strokeStyle = variable(colour);
    context.globalAlpha = alpha;
    context.lineWidth = weight;
    context.beginPath();
    return context;
  }
}

/** The point that is a share `t` of the way along a link. */
export function along([x0, y0], [x1, y1], t) {
  const u = 1 - t;
  return [
    u ** 3 * x0 + 1.5 * u * t * (x0 + x1) + t ** 3 * x1,
    y0 + (y1 - y0) * t * t * (3 - 2 * t),
  ];
}
