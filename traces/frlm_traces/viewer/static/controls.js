// The tabs, the clock's controls, the theme and the keys.

import { forgetPalette } from "./brush.js";
import { SPEEDS } from "./clock.js";
import { byId, make } from "./dom.js";
import { duration } from "./figures.js";

const tabs = [...document.querySelectorAll("[role=tab]")];

function showTab(name) {
  for (const tab of tabs) {
    const panel = byId(tab.getAttribute("aria-controls"));
    panel.hidden = panel.id !== name;
    tab.ariaSelected = !panel.hidden;
  }
}

export class Controls {
  constructor(viewer) {
    const { clock, film } = Object.assign(this, { viewer, clock: viewer.clock, film: viewer.film });
    byId("speed").append(...SPEEDS.map((speed) => new Option(`${speed}×`, speed)));
    byId("speed").addEventListener("change", ({ target }) => (clock.speed = Number(target.value)));
    byId("scrubber").addEventListener("input", ({ target }) =>
      clock.seek(target.value * film.duration),
    );
    byId("play").addEventListener("click", () => clock.toggle());
    byId("theme").addEventListener("click", () => this.#setTheme());
    byId("show-help").addEventListener("click", () => byId("help").showModal());
    for (const tab of tabs)
      tab.addEventListener("click", () => this.#open(tab.getAttribute("aria-controls")));
    showTab("turns");

    const system = matchMedia("(prefers-color-scheme: dark)");
    system.addEventListener("change", () => this.#setTheme(system.matches));
    this.#setTheme(system.matches);
    this.#bindKeys();
  }

  render({ time }) {
    const { clock, film } = this;
    byId("play").textContent = clock.playing ? "Pause" : "Play";
    byId("speed").value = clock.speed;
    byId("scrubber").value = time / film.duration;
    byId("time").value = byId("scrubber").ariaValueText =
      `${duration(time)} of ${duration(film.duration)}`;
  }

  #open(name) {
    showTab(name);
    byId(name).querySelector("input, select, button")?.focus();
    this.viewer.redraw();
  }

  #setTheme(dark = document.documentElement.dataset.theme !== "dark") {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    forgetPalette();
    this.viewer.redraw();
  }

  #bindKeys() {
    const { clock, viewer } = this,
      canvases = document.querySelectorAll("canvas");
    // An action is told which of its keys was pressed.
    const bindings = [
      [[" "], "Play or pause", () => clock.toggle()],
      [[",", "."], "Step back or on", (which) => clock.step(which ? 0.01 : -0.01)],
      [
        ["Home", "End"],
        "Go to the start, or to the end and follow",
        (which) => clock.seek(which ? Infinity : 0),
      ],
      [["[", "]"], "Slower or faster", (which) => clock.shiftSpeed(which ? 1 : -1)],
      [
        ["w", "s"],
        "Zoom in or out (or turn the wheel over Pulse)",
        (which) => clock.zoom(which ? 2 : 0.5),
      ],
      [["a", "d"], "Pan left or right (or drag Pulse)", (which) => clock.pan(which ? 0.2 : -0.2)],
      [
        [..."12345"],
        "Go to Topology, Flow, Fill, Pulse or Heat",
        (which) => canvases[which].focus(),
      ],
      [["Arrows"], "Select within that element; with Shift, 50 at a time"],
      [
        ["g"],
        "Set the clock to the selection's start",
        () => clock.seek(this.film.start[viewer.selected]),
      ],
      [
        [..."ub/c"],
        "Turns, Buffers, Search or Diff",
        (which) => this.#open(tabs[which].getAttribute("aria-controls")),
      ],
      [["Escape"], "Leave a field, or close this", () => document.activeElement.blur()],
      [["t"], "Light or dark", () => this.#setTheme()],
      [["?"], "These keys", () => byId("help").showModal()],
    ];
    for (const [keys, meaning] of bindings) {
      byId("keys").append(
        make("dt", keys.map((key) => key.trim() || "Space").join(" ")),
        make("dd", meaning),
      );
    }
    addEventListener("keydown", (event) => {
      const { key, target } = event;
      const typing = target.matches("[type=search], select") && key !== "Escape";
      const pressing = key === " " && target.matches("button");
      if (typing || pressing || event.ctrlKey || event.metaKey || byId("help").open) return;
      const [keys, , act] = bindings.find(([keys]) => keys.includes(key)) ?? [];
      if (!act) return;
      event.preventDefault();
      act(keys.indexOf(key));
    });
  }
}
