// Loads the run, draws every part whenever something has changed, and keeps up with the run.

import { Clock } from "./clock.js";
import { offerDiff } from "./compare.js";
import { Controls } from "./controls.js";
import { byId, sleep } from "./dom.js";
import { duration } from "./figures.js";
import { Fill } from "./fill.js";
import { Film } from "./film.js";
import { Flow } from "./flow.js";
import { Heat } from "./heat.js";
import { inspect } from "./inspector.js";
import { momentOf } from "./moment.js";
import { Outcome } from "./outcome.js";
import { Pulse } from "./pulse.js";
import { Ranks } from "./ranks.js";
import { offerSearch } from "./search.js";
import { source } from "./source.js";
import { Buffers, Turns } from "./story.js";
import { Topology } from "./topology.js";

const LIVE_POLL_MS = 500;
const IDLE_POLL_MS = 2000; // a run that has ended may be resumed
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
    const tabs = [Turns, Ranks, Buffers].map((Kind) => new Kind(this));
    this.#parts = [new Outcome(film), ...elements, ...tabs, new Controls(this)];
    offerSearch(this);
    offerDiff(this);
    this.#announce();
  }

  /** With a `needle`, that text is marked in the selection and brought into view. */
  select(span, needle) {
    if (span) inspect(this, (this.selected = span), needle);
    this.redraw();
  }

  redraw() {
    if (!this.#due) requestAnimationFrame((nowMs) => this.#frame(nowMs));
    this.#due = true;
  }

  async follow() {
    const { film } = this;
    for (;;) {
      await sleep(film.live ? LIVE_POLL_MS : IDLE_POLL_MS);
      if (document.hidden && !film.live) continue;
      const step = film.stepOf(this.selected),
        wasOpen = film.end[step] === Infinity;
      film.splice(await patiently(() => source.columns(film.wanted())));
      if (wasOpen && film.end[step] < Infinity) this.select(this.selected);
      this.#announce();
    }
  }

  #announce() {
    const { run, title, status, cut, live } = this.film;
    document.title = `frlm ${run}`;
    byId("run").textContent = run;
    Object.assign(byId("title"), { textContent: title, title });
    Object.assign(byId("status"), { textContent: status, className: `badge ${status}` });
    const moment = duration(this.film.duration);
    notify(
      cut && "This run has more spans than the viewer draws, so its end is missing.",
      live && !source.follows && `This file shows the run as it stood after ${moment}.`,
      source.notice,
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
    document.body.dataset.drawn = `${moment.answered} of ${moment.asked}`;
  }
}

function notify(...sentences) {
  const text = sentences.filter(Boolean).join(" ");
  if (byId("notice").textContent !== text)
    Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

async function patiently(ask) {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (!source.follows) throw error;
      notify(error.message.replace(/\.?$/, "."), "Trying again…");
      await sleep(IDLE_POLL_MS);
    }
  }
}

try {
  const film = new Film();
  film.splice(await patiently(() => source.columns()));
  const viewer = new Viewer(film);
  if (source.follows) await viewer.follow();
} catch (error) {
  notify(error.message);
}
