// Pulse: a timeline of the program, of the queue, and of each worker's jobs and output tokens.

import { Element } from "./element.js";
import { duration, plural, short, whole } from "./figures.js";

const LEFT_PX = 150;
const RIGHT_PX = 18;
const AXIS_PX = 20;
const MIN_LANE_PX = 30;
const MAX_LANE_PX = 96;
const CURVE_SHARE = 0.25; // of a lane's height
const CURVE_STEP_PX = 4;
const MAX_TRACKS = 16; // jobs side by side in a lane; any more overlap
const STRIKING = ["failed", "rejected", "disputed"]; // drawn last, so that nothing hides them

export class Pulse extends Element {
  headPx = AXIS_PX;
  #lanes = [];
  #version;
  #track; // by span id

  constructor(canvas, viewer) {
    super(canvas, viewer);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener(
      "pointermove",
      (event) => event.buttons && this.clock.pan(-event.movementX / this.#plotPx),
    );
    canvas.addEventListener(
      "click",
      (event) => this.isOverHead(event) && this.clock.seek(this.#timeAt(event.offsetX)),
    );
  }

  minHeight() {
    return AXIS_PX + (this.film.crew.length + 2) * MIN_LANE_PX + 4;
  }

  backdrop(brush) {
    if (this.#version !== this.film.version) this.#arrange();
    const lanePx = Math.min(
      MAX_LANE_PX,
      Math.floor((this.height - AXIS_PX - 4) / this.#lanes.length),
    );
    this.#drawAxis(brush);
    for (const [index, lane] of this.#lanes.entries()) {
      const barsPx = (lanePx - 5) * (lane.worker ? 1 - CURVE_SHARE : 1);
      Object.assign(lane, {
        top: AXIS_PX + index * lanePx,
        height: lanePx,
        trackPx: Math.min(16, barsPx / lane.tracks),
      });
      brush.box(0, lane.top, this.width, 1, "line");
      brush.text(lane.name, 12, lane.top + lanePx / 2 - 6, {
        bold: true,
        room: LEFT_PX - 18,
        keep: lane.worker?.keep,
      });
      const colourOf = (id) => this.#colour(id);
      this.#drawBars(brush, lane, lane.ids, colourOf);
      this.#drawBars(brush, lane, lane.striking, colourOf);
      if (lane.worker) this.#drawTokens(brush, lane);
    }
    for (const { id } of this.film.parts.slice(1)) {
      const x = this.#x(this.film.start[id]);
      if (x < LEFT_PX) continue;
      brush.box(x - 1, AXIS_PX, 2, this.height, "ink");
      brush.box(x - 26, 1, 52, AXIS_PX - 4, "ink", { radius: 3 });
      brush.text("resumed", x, 9, { colour: "panel", size: 10, align: "center" });
    }
  }

  draw(brush, moment) {
    const x = Math.max(LEFT_PX, Math.min(this.#x(moment.time), this.width - RIGHT_PX));
    const loads = new Map(moment.crew.map((load) => [load.worker, load]));
    brush.box(x, AXIS_PX + 1, this.width - x, this.height, "panel", { alpha: 0.72 });
    for (const lane of this.#lanes) {
      const load = loads.get(lane.worker);
      if (load) this.#drawBars(brush, lane, load.running, () => "running", moment.time);
      const note = load
        ? `${load.running.length} running, ${short(load.output)} out`
        : lane.note(moment);
      brush.text(note, 12, lane.top + lane.height / 2 + 7, {
        colour: "quiet",
        size: 10,
        room: LEFT_PX - 16,
      });
      const chosen = this.#rectangle(lane, this.viewer.selected);
      if (lane === this.#laneOf(this.viewer.selected))
        brush.frame(chosen.x, chosen.y, chosen.width, chosen.height, "ink", {
          radius: 1,
          weight: 1.5,
        });
    }
    brush.box(x - 0.75, AXIS_PX - 4, 1.5, this.height, "running");
    brush.dot(x, AXIS_PX - 3, 3.5, "running");
  }

  // Its rows hold span ids, since there are too many jobs to keep a target for each.
  target(row, column) {
    const { film } = this,
      lane = this.#lanes[row],
      span = lane?.ids[column];
    if (!span) return undefined;
    const seconds = Math.min(lane.ends[span], film.duration) - film.start[span];
    return {
      ...this.#rectangle(lane, span),
      span,
      label: `${lane.name}: ${film.kindNames[film.kind[span]]} ${span}, ${duration(seconds)}, ${film.outcome(span)}`,
    };
  }

  find(x, y) {
    const row = this.#lanes.findIndex((lane) => y >= lane.top && y < lane.top + lane.height);
    if (row < 0 || x < LEFT_PX) return undefined;
    const lane = this.#lanes[row],
      track = (y - lane.top - 3) / lane.trackPx - 0.5;
    const [earliest, latest] = [this.#timeAt(x - 1.5), this.#timeAt(x + 1.5)];
    let [found, nearest] = [undefined, Infinity];
    for (let column = 0; this.film.start[lane.ids[column]] <= latest; column++) {
      const id = lane.ids[column],
        distance = Math.abs(this.#track[id] - track);
      if (lane.ends[id] >= earliest && distance < nearest)
        [found, nearest] = [[row, column], distance];
    }
    return found;
  }

  columnNear(row, from) {
    const { start } = this.film;
    return Math.max(
      0,
      this.rows[row].findLastIndex((id) => start[id] <= start[from.span]),
    );
  }

  reveal({ span }) {
    const [from, to] = this.clock.view,
      start = this.film.start[span];
    if (start < from || start > to) this.clock.pan((start - from) / (to - from) - 0.5);
  }

  get #plotPx() {
    return this.width - LEFT_PX - RIGHT_PX;
  }

  #x(time) {
    const [from, to] = this.clock.view;
    return LEFT_PX + ((time - from) / (to - from)) * this.#plotPx;
  }

  #timeAt(x) {
    const [from, to] = this.clock.view;
    return from + ((x - LEFT_PX) / this.#plotPx) * (to - from);
  }

  #wheel(event) {
    if (!event.ctrlKey && this.height > this.canvas.parentElement.clientHeight) return; // it scrolls
    event.preventDefault();
    this.clock.zoom(Math.exp(event.deltaY / 400), this.#timeAt(event.offsetX));
  }

  #laneOf(id) {
    const { kind, worker, workers, KIND } = this.film;
    if (kind[id] === KIND.turn || kind[id] === KIND.cell) return this.#lanes[0];
    if (kind[id] === KIND.call) return this.#lanes[1];
    return this.#lanes.find((lane) => lane.worker && lane.worker === workers[worker[id] - 1]?.lane);
  }

  #colour(id) {
    const { film } = this,
      outcome = film.outcome(id),
      kind = film.kindNames[film.kind[id]];
    if (kind === "attempt" || outcome === "failed") return outcome;
    if (kind === "call") return outcome === "cached" ? outcome : "queued";
    return kind;
  }

  #arrange() {
    const { film } = this,
      { turn, cell, call } = film.all;
    const turnsAt = ({ time }) =>
      plural(turn.filter((id) => film.start[id] <= time).length, "root turn");
    this.#version = film.version;
    this.#track = new Uint8Array(film.size);
    this.#lanes = [
      {
        name: "program",
        ids: [...turn, ...cell].sort((a, b) => a - b),
        ends: film.end,
        note: turnsAt,
      },
      {
        name: "queue",
        ids: call,
        ends: film.sent,
        note: ({ queued }) => `${whole(queued)} waiting`,
      },
      ...film.crew.map((worker) => ({
        name: worker.name,
        ids: worker.attempts,
        ends: film.end,
        worker,
      })),
    ];
    for (const lane of this.#lanes) {
      const freeAt = new Float64Array(MAX_TRACKS).fill(-Infinity);
      let overlaps = 0;
      for (const id of lane.ids) {
        let track = 0;
        while (track < MAX_TRACKS && freeAt[track] > film.start[id]) track++;
        if (track === MAX_TRACKS) track = overlaps++ % MAX_TRACKS;
        freeAt[track] = Math.max(freeAt[track], lane.ends[id]);
        this.#track[id] = track;
      }
      lane.tracks = Math.max(1, freeAt.filter((time) => time > -Infinity).length);
      lane.striking = lane.ids.filter(
        (id) => (film.flags[id] || film.faulted.has(id)) && STRIKING.includes(film.outcome(id)),
      );
    }
    this.rows = this.#lanes.map((lane) => lane.ids);
  }

  #rectangle(lane, id, until = this.film.duration) {
    const x = Math.max(LEFT_PX, this.#x(this.film.start[id]));
    const right = Math.min(this.width - RIGHT_PX, this.#x(Math.min(lane.ends[id], until)));
    const height = lane.trackPx > 3 ? lane.trackPx - 1 : lane.trackPx;
    return {
      x,
      y: lane.top + 3 + this.#track[id] * lane.trackPx,
      width: Math.max(1, right - x - 0.7),
      height,
    };
  }

  /** Draws a bar only if it reaches a pixel of its track that no earlier one did. */
  #drawBars(brush, lane, ids, colourOf, until) {
    const { start } = this.film,
      [from, to] = this.clock.view,
      pixelS = (to - from) / this.#plotPx;
    const reached = new Float64Array(MAX_TRACKS).fill(-Infinity);
    for (const id of ids) {
      if (start[id] > to) break;
      const track = this.#track[id],
        end = lane.ends[id];
      if (end < from || end < reached[track] + pixelS) continue;
      const { x, y, width, height } = this.#rectangle(lane, id, until);
      brush.box(x, y, width, height, colourOf(id));
      reached[track] = end;
    }
  }

  /** Output tokens by the time at which they were reported, scaled to the lane's own peak. */
  #drawTokens(brush, lane) {
    const { end, output } = this.film,
      [from, to] = this.clock.view;
    const sums = new Float64Array(Math.max(1, Math.floor(this.#plotPx / CURVE_STEP_PX)));
    for (const id of lane.ids) {
      if (end[id] >= from && end[id] < to)
        sums[Math.floor(((end[id] - from) / (to - from)) * sums.length)] += output[id];
    }
    const scale = ((lane.height - 5) * CURVE_SHARE) / Math.max(1, ...sums),
      floor = lane.top + lane.height;
    sums.forEach((sum, step) => {
      if (sum)
        brush.box(
          LEFT_PX + step * CURVE_STEP_PX,
          floor - sum * scale,
          CURVE_STEP_PX - 1,
          sum * scale,
          "tokens",
          { alpha: 0.8 },
        );
    });
  }

  #drawAxis(brush) {
    const [from, to] = this.clock.view,
      rough = ((to - from) * 90) / Math.max(90, this.#plotPx);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
    const digits = Math.max(0, -Math.floor(Math.log10(step)));
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const x = Math.round(this.#x(tick * step));
      brush.box(x, AXIS_PX - 3, 1, this.height, "line", { alpha: 0.6 });
      brush.text(`${(tick * step).toFixed(digits)} s`, x, 8, {
        colour: "quiet",
        size: 10,
        align: "center",
      });
    }
  }
}
