// Loads the run, draws every part whenever something has changed, and follows a live run.

import { Clock } from "./clock.js";
import { offerDiff } from "./compare.js";
import { Controls } from "./controls.js";
import { byId } from "./dom.js";
import { Fill } from "./fill.js";
import { Film } from "./film.js";
import { Flow } from "./flow.js";
import { Heat } from "./heat.js";
import { inspect } from "./inspector.js";
import { momentOf } from "./moment.js";
import { Pulse } from "./pulse.js";
import { offerSearch } from "./search.js";
import { source } from "./source.js";
import { Buffers, Turns } from "./story.js";
import { Topology } from "./topology.js";

const POLL_MS = 500;
const ELEMENTS = { topology: Topology, flow: Flow, fill: Fill, pulse: Pulse, heat: Heat };

class Viewer {
  selected = 0;
  #parts;
  #due = false;
  #lastFrameMs = null; // while playing

  constructor(film) {
    this.film = film;
    this.clock = new Clock(film, () => this.redraw());
    const elements = Object.entries(ELEMENTS).map(([id, Kind]) => new Kind(byId(id), this));
    this.#parts = [...elements, new Turns(this), new Buffers(this), new Controls(this)];
    offerSearch(this);
    offerDiff(this);
    this.#announce();
  }

  select(span) {
    if (span) inspect(this, (this.selected = span));
    this.redraw();
  }

  redraw() {
    if (!this.#due) requestAnimationFrame((nowMs) => this.#frame(nowMs));
    this.#due = true;
  }

  /** An interrupted run is followed too, since it may be about to start, or be resumed. */
  async follow() {
    const { film } = this;
    while (film.live || film.status === "interrupted") {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      const wasOpen = film.end[this.selected] === Infinity;
      film.splice(await source.columns(film.wanted()));
      if (wasOpen && film.end[this.selected] < Infinity) this.select(this.selected);
      this.#announce();
    }
  }

  #announce() {
    const { run, title, status, cut } = this.film;
    document.title = `frlm ${run}`;
    byId("run").textContent = run;
    byId("title").textContent = title;
    Object.assign(byId("status"), { textContent: status, className: `badge ${status}` });
    notify(
      cut ? "This run has more spans than the viewer draws, so its end is missing." : source.notice,
    );
    this.redraw();
  }

  #frame(nowMs) {
    const { clock } = this;
    this.#due = false;
    if (clock.playing) clock.advance((nowMs - (this.#lastFrameMs ?? nowMs)) / 1000);
    this.#lastFrameMs = clock.playing ? nowMs : null;
    const moment = momentOf(this.film, clock.time);
    for (const part of this.#parts) part.render(moment);
    document.body.dataset.drawn = `${moment.finished} of ${moment.asked}`;
  }
}

function notify(text) {
  Object.assign(byId("notice"), { textContent: text ?? "", hidden: !text });
}

try {
  const film = new Film();
  film.splice(await source.columns());
  const viewer = new Viewer(film);
  if (source.follows) await viewer.follow();
} catch (error) {
  notify(error.message);
}
