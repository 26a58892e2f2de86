// Topology: the tree of runs, the conductor, and the workers and validators that serve it.

import { Element } from "./element.js";
import { dollars, whole } from "./figures.js";

const ROW_PX = 19;
const GROUP_GAP_PX = 5;
const MAX_SESSIONS = 300;

export class Topology extends Element {
  #sessions = [];

  minHeight() {
    const { crew, all } = this.film;
    const workersPx = crew.length * ROW_PX + this.#groups().length * GROUP_GAP_PX;
    return Math.max(workersPx, Math.min(all.session.length, MAX_SESSIONS + 1) * ROW_PX) + 8;
  }

  backdrop() {
    const { film } = this;
    const children = Map.groupBy(film.all.session.slice(0, MAX_SESSIONS), (id) =>
      film.above(id, film.KIND.session),
    );
    const below = (parent, depth) =>
      (children.get(parent) ?? []).flatMap((id) => [
        { id, parent, depth },
        ...below(id, depth + 1),
      ]);
    this.#sessions = below(0, 0);
  }

  draw(brush, moment) {
    const hub = [this.width * 0.42, this.canvas.parentElement.clientHeight / 2 - 8];
    const span = this.film.all.session[0];
    const conductor = {
      x: hub[0] - 16,
      y: hub[1] - 16,
      width: 32,
      height: 32,
      span,
      label: "The conductor",
    };
    const targets = [
      ...this.#drawSessions(brush, moment.time, hub),
      conductor,
      ...this.#drawCrew(brush, moment, hub),
    ];
    this.rows = targets.map((target) => [target]);
    brush.dot(...hub, 21, "running", 0.16);
    brush.dot(...hub, 14, "running");
    brush.dot(...hub, 5, "panel");
    brush.text("conductor", hub[0], hub[1] + 31, { align: "center", bold: true });
    brush.text(`${whole(moment.queued)} queued`, hub[0], hub[1] + 45, {
      align: "center",
      colour: "quiet",
    });
  }

  #groups() {
    return [...new Set(this.film.crew.map((worker) => worker.group))];
  }

  #drawSessions(brush, time, hub) {
    const { film } = this,
      points = new Map();
    const top = Math.max(12, hub[1] - ((this.#sessions.length - 1) * ROW_PX) / 2),
      right = hub[0] - 48;
    const more = film.all.session.length - this.#sessions.length;
    if (more)
      brush.text(`and ${whole(more)} more`, 12, top + MAX_SESSIONS * ROW_PX, { colour: "quiet" });
    return this.#sessions.map(({ id, parent, depth }, index) => {
      const [x, y] = [18 + Math.min(depth, 6) * 12, top + index * ROW_PX];
      const begun = time >= film.start[id],
        open = begun && time < film.end[id];
      const label = film.sessionName(id);
      points.set(id, [x, y]);
      if (parent) {
        const [parentX, parentY] = points.get(parent);
        brush.box(parentX, parentY + 6, 1, y - parentY - 6, "queued");
        brush.box(parentX, y, x - parentX, 1, "queued");
      }
      brush.link([right, y], hub, open ? "running" : "line");
      brush.dot(x, y, 4.5, open ? "running" : begun ? film.outcome(id) : "queued");
      brush.text(label, x + 9, y, { colour: begun ? "ink" : "quiet", room: right - x - 12 });
      return { x: x - 7, y: y - 8, width: right - x + 7, height: 16, span: id, label };
    });
  }

  #drawCrew(brush, moment, hub) {
    const groups = this.#groups(),
      left = this.width * 0.56,
      width = this.width - left - 10;
    const rowPx = Math.min(
      30,
      (this.height - 8 - groups.length * GROUP_GAP_PX) / moment.crew.length,
    );
    let y = Math.max(
      4,
      (this.height - rowPx * moment.crew.length - groups.length * GROUP_GAP_PX) / 2,
    );
    return groups.flatMap((group) => {
      const loads = moment.crew.filter((load) => load.worker.group === group),
        top = y;
      y += loads.length * rowPx + GROUP_GAP_PX;
      brush.box(left, top, width, loads.length * rowPx, "well", { radius: 6 });
      const groupPx = brush.text(group, left + width - 7, top + rowPx / 2, {
        colour: "quiet",
        size: 10,
        align: "right",
      });
      return loads.map(({ worker, running, done, failed, cost, latest }, index) => {
        const middle = top + (index + 0.5) * rowPx,
          busy = running.length;
        const weight = 1 + Math.min(3, Math.log2(1 + busy));
        brush.link(hub, [left + 8, middle], busy ? "running" : "line", {
          weight,
          alpha: busy ? 0.55 : 1,
        });
        if (failed) brush.dot(left + 12, middle, 6.5, "failed");
        brush.dot(left + 12, middle, 4.5, busy ? "running" : done ? "done" : "queued");
        brush.text(worker.name, left + 24, middle, {
          room: width - 32 - (index ? 0 : groupPx + 4),
          keep: worker.keep,
        });
        const label = `${worker.name}: ${busy} running, ${whole(done)} done, ${whole(failed)} failed, ${dollars(cost)}`;
        return { x: left, y: top + index * rowPx, width, height: rowPx, span: latest, label };
      });
    });
  }
}
