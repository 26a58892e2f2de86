// Flow: fragments on their way to each worker, results on their way back, and signed receipts.
//
// A dot sets out when its job starts or ends. The time that it takes to cross is only for the eye.

import { along } from "./brush.js";
import { Element } from "./element.js";
import { short, whole } from "./figures.js";

const ROW_PX = 19;
const LABELS_SHARE = 0.62; // of the width
const MAX_LABELS_PX = 220;
const CROSSINGS_PER_VIEW = 25;
const PLACES = 24; // on a link; dots that would share one are drawn once

export class Flow extends Element {
  minHeight() {
    return (this.film.crew.length + 1) * ROW_PX + 8;
  }

  draw(brush, { time, crew }) {
    const { film } = this;
    const busiest = Math.max(1, ...crew.map((load) => load.input + load.output));
    this.rows = crew.map(({ worker, input, output, latest }, row) => {
      const [from, to] = this.#ends(row);
      brush.link(from, to, "queued", {
        weight: 2 + (10 * (input + output)) / busiest,
        alpha: 0.35,
      });
      const out = this.#drawDots(
        brush,
        worker.attempts,
        film.start,
        time,
        [from, to],
        -2.5,
        () => "running",
      );
      const back = this.#drawDots(brush, worker.attempts, film.end, time, [to, from], 2.5, (id) =>
        film.outcome(id),
      );
      const label = `${worker.name}: ${whole(input)} tokens sent, ${whole(output)} back`;
      return [
        ...out,
        ...back,
        this.#drawLabel(brush, to, worker, `${short(input)} › ${short(output)}`, latest, label),
      ];
    });

    const signed = film.all.receipts.filter((id) => film.start[id] <= time),
      ends = this.#ends(crew.length);
    const count = whole(signed.reduce((sum, id) => sum + film.count[id], 0));
    brush.link(...ends, "money", { weight: 2, alpha: 0.3 });
    this.rows.push([
      ...this.#drawDots(brush, signed, film.start, time, ends, 0, () => "money"),
      this.#drawLabel(
        brush,
        ends[1],
        { name: "receipts" },
        count,
        signed.at(-1),
        `${count} receipts signed`,
      ),
    ]);
    const [[x, top]] = this.#ends(0);
    brush.box(x - 7, top - 8, 7, ends[0][1] - top + 16, "running", { radius: 3 });
  }

  #ends(row) {
    const rows = this.film.crew.length + 1,
      rowPx = Math.min(34, (this.height - 8) / rows);
    const offset = (row + 0.5 - rows / 2) * rowPx,
      middle = this.height / 2;
    return [
      [19, middle + offset * 0.4],
      [this.width - Math.min(MAX_LABELS_PX, LABELS_SHARE * this.width), middle + offset],
    ];
  }

  #drawDots(brush, ids, times, time, ends, aside, colourOf) {
    const [from, to] = this.clock.view,
      crossing = (to - from) / CROSSINGS_PER_VIEW;
    const { start } = this.film,
      places = new Array(PLACES);
    for (const id of ids) {
      if (start[id] > time) break;
      const share = (time - times[id]) / crossing;
      if (share >= 0 && share < 1) places[Math.floor(share * PLACES)] ??= id;
    }
    return places.filter(Boolean).map((span) => {
      const [x, y] = along(...ends, (time - times[span]) / crossing);
      brush.dot(x, y + aside, 2.6, colourOf(span));
      return { x: x - 4, y: y + aside - 4, width: 8, height: 8, span, label: `Span ${span}` };
    });
  }

  #drawLabel(brush, [x, y], { name, keep }, figure, span, label) {
    const right = this.width - 8;
    const figurePx = brush.text(figure, right, y, { colour: "quiet", size: 10, align: "right" });
    brush.text(name, x + 7, y, { room: right - figurePx - x - 12, keep });
    return { x: x + 4, y: y - 8, width: right - x, height: 16, span, label };
  }
}
