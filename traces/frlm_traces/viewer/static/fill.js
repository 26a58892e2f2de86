// Fill: how much of the work is done, of the budget spent, and of the answers taken from the cache.

import { Element } from "./element.js";
import { dollars, percent, plural, whole } from "./figures.js";

const MARGIN_PX = 12;
const GAUGE_PX = 30;
const MAX_SQUARES = 600;
// A square that stands for several calls shows the first of these that any of them is in.
const STATES = ["failed", "running", "queued", "stopped", "done", "cached"];

export class Fill extends Element {
  #version;
  #settled = new Map(); // by a square's first call

  backdrop() {
    if (this.#version !== this.film.version) this.#settled.clear();
    this.#version = this.film.version;
  }

  minHeight() {
    return 3 * GAUGE_PX + 30;
  }

  draw(brush, moment) {
    const { film } = this,
      { answered, failed, cached, cost, crew, lastCall } = moment;
    const total = Math.max(answered + failed, film.totals?.asked ?? film.calls.length);
    const dearest = crew.map((load) => load.dearest).sort((a, b) => film.cost[b] - film.cost[a])[0];
    const spent = film.maxCost ? cost / film.maxCost : 0;
    const gauges = [
      [
        "Answered",
        `${whole(answered)} of ${whole(total)}${failed ? `, ${whole(failed)} failed` : ""}`,
        { done: answered / total, failed: failed / total },
        lastCall,
      ],
      [
        "Budget",
        `${dollars(cost)} of ${dollars(film.maxCost)}`,
        { [spent < 0.8 ? "money" : "failed"]: spent },
        dearest,
      ],
      [
        "Cache",
        `${plural(cached, "hit")}, ${percent(cached / answered || 0)}`,
        { cached: cached / answered },
        moment.lastHit,
      ],
    ];
    this.rows = [
      ...gauges.map((gauge, row) => [this.#drawGauge(brush, 3 + row * GAUGE_PX, ...gauge)]),
      ...this.#drawSquares(brush, moment.time, 6 + gauges.length * GAUGE_PX),
    ];
  }

  #drawGauge(brush, y, name, figure, shares, span) {
    const width = this.width - 2 * MARGIN_PX;
    brush.text(name, MARGIN_PX, y + 7, { bold: true });
    brush.text(figure, MARGIN_PX + width, y + 7, {
      colour: "quiet",
      align: "right",
      room: width - 62,
    });
    brush.box(MARGIN_PX, y + 16, width, 6, "line", { radius: 3 });
    let x = MARGIN_PX;
    for (const [colour, share] of Object.entries(shares)) {
      if (!(share > 0)) continue;
      brush.box(x, y + 16, width * Math.min(1, share), 6, colour, { radius: 3 });
      x += width * share;
    }
    return { x: MARGIN_PX, y, width, height: 24, span, label: `${name}: ${figure}` };
  }

  #drawSquares(brush, time, top) {
    const calls = this.film.calls,
      width = this.width - 2 * MARGIN_PX,
      height = this.height - top - 8;
    const each = Math.ceil(calls.length / MAX_SQUARES),
      count = Math.ceil(calls.length / each) || 0;
    let side = 18;
    while (side > 2 && Math.floor(width / side) * Math.floor(height / side) < count) side--;
    const across = Math.max(1, Math.floor(width / side)),
      rows = [];
    for (let square = 0; square < count; square++) {
      const [span, state] = this.#foremost(calls, square * each, each, time),
        row = Math.floor(square / across);
      const [x, y] = [MARGIN_PX + (square % across) * side, top + row * side];
      const asked = this.film.start[span] <= time;
      brush.box(x, y, side - 1, side - 1, asked ? state : "well");
      const label = `Sub-query ${span}, ${state}${each > 1 ? `, one of ${whole(each)} here` : ""}`;
      (rows[row] ??= []).push({ x, y, width: side - 1, height: side - 1, span, label });
    }
    return rows;
  }

  /** The call that a square shows, and its state. Once all its calls have ended, that is kept. */
  #foremost(calls, first, count, time) {
    const { film } = this;
    const settled = this.#settled.get(first);
    if (time >= settled?.since) return settled.shown;
    if (time < film.start[calls[first]]) return [calls[first], "queued"];
    let [span, best, since] = [calls[first], STATES.length, 0];
    for (const id of calls.slice(first, first + count)) {
      const rank = STATES.indexOf(film.state(id, time));
      if (rank < best) [span, best] = [id, rank];
      since = Math.max(since, film.end[id]);
    }
    const shown = [span, STATES[best]];
    if (time >= since) this.#settled.set(first, { since, shown });
    return shown;
  }
}
