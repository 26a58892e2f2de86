// Heat: four maps of workers against time. A square stands for the worst job that ended in it.

import { Element } from "./element.js";
import { duration, percent } from "./figures.js";

const LEFT_PX = 150;
const TOP_PX = 20;
const GAP_PX = 12;
const MIN_ROW_PX = 12;
const SQUARE_PX = 9;
const HOTTEST_RATIO = 6; // a job that takes this many times the median
const VERDICT_HEATS = { rejected: 1, disputed: 0.5 };

/** Each `heat` is 0 or more, and in full colour from 1. NaN: the measure says nothing of that job. */
function measures(film) {
  const { flags, confidence, faulted, FLAG } = film;
  const times = new Float32Array(film.all.attempt.map((id) => film.seconds(id))).sort();
  const median = times[times.length >> 1] || 0;
  const failed = (id) => flags[id] & FLAG.failed && !(flags[id] & FLAG.stopped);
  return [
    {
      name: "Latency",
      note: `median ${duration(median)}`,
      colour: "running",
      heat: (id) => film.seconds(id) / (median * HOTTEST_RATIO),
      say: (id) => duration(film.seconds(id)),
    },
    {
      name: "Errors",
      colour: "failed",
      heat: (id) => (failed(id) ? 1 : 0),
      say: (id) => (failed(id) ? "failed" : "none"),
    },
    {
      name: "Verdicts",
      note: film.parts.some((part) => part.totals) ? "" : "not recorded",
      colour: "rejected",
      heat: (id) => VERDICT_HEATS[faulted.get(id)] ?? 0,
      say: (id) => faulted.get(id) ?? "none against it",
    },
    {
      name: "Uncertainty",
      colour: "turn",
      note: film.all.attempt.some((id) => confidence[id] >= 0) ? "" : "none reported",
      heat: (id) => 1 - confidence[id],
      say: (id) => `${percent(confidence[id])} confident`,
    },
  ];
}

export class Heat extends Element {
  headPx = TOP_PX - 2;
  #measures;
  #version;

  minHeight() {
    return TOP_PX + this.film.crew.length * MIN_ROW_PX + 6;
  }

  backdrop(brush) {
    const { film } = this;
    if (this.#version !== film.version)
      [this.#measures, this.#version] = [measures(film), film.version];
    const rowPx = Math.min(24, Math.floor((this.height - TOP_PX - 6) / film.crew.length));
    this.#measures.forEach(({ name, note }, map) => {
      brush.text(name, this.#left(map), 9, { bold: true, room: this.#mapPx + 8 });
      if (this.#mapPx < 140) return;
      brush.text(note ?? "", this.#left(map) + this.#mapPx, 9, {
        colour: "quiet",
        size: 10,
        align: "right",
      });
    });
    this.rows = film.crew.map((worker, row) => {
      const y = TOP_PX + row * rowPx;
      brush.text(worker.name, 12, y + rowPx / 2, { room: LEFT_PX - 18, keep: worker.keep });
      return this.#measures.flatMap((measure, map) =>
        this.#drawRow(brush, worker, measure, this.#left(map), y, rowPx - 1),
      );
    });
  }

  draw(brush, { time }) {
    const [from, to] = this.clock.view,
      past = Math.max(0, (time - from) / (to - from)) * this.#mapPx;
    if (past >= this.#mapPx) return;
    for (const map of this.#measures.keys()) {
      brush.box(this.#left(map) + past, TOP_PX, this.#mapPx - past, this.height, "panel", {
        alpha: 0.72,
      });
      brush.box(this.#left(map) + past, TOP_PX - 2, 1, this.height - TOP_PX - 4, "running");
    }
  }

  get #mapPx() {
    return (this.width - LEFT_PX) / this.#measures.length - GAP_PX;
  }

  #left(map) {
    return LEFT_PX + map * (this.#mapPx + GAP_PX);
  }

  #drawRow(brush, worker, measure, left, y, height) {
    const { film } = this,
      [from, to] = this.clock.view;
    const count = Math.max(1, Math.floor(this.#mapPx / SQUARE_PX)),
      step = this.#mapPx / count;
    const worst = new Uint32Array(count),
      heats = new Float32Array(count).fill(-1);
    for (const id of worker.attempts) {
      const end = Math.min(film.end[id], film.duration);
      if (end < from || end > to) continue;
      const square = Math.min(count - 1, Math.floor(((end - from) / (to - from)) * count)),
        heat = measure.heat(id);
      if (heat > heats[square]) [worst[square], heats[square]] = [id, heat];
    }
    return [...worst].flatMap((span, square) => {
      const x = left + square * step,
        width = step - 1;
      brush.box(x, y, width, height, span ? "line" : "well");
      if (!span) return [];
      brush.box(x, y, width, height, measure.colour, { alpha: Math.min(1, heats[square]) });
      return {
        x,
        y,
        width,
        height,
        span,
        label: `${worker.name}, ${measure.name.toLowerCase()}: ${measure.say(span)}`,
      };
    });
  }
}
