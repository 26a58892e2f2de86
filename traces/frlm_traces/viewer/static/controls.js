// The tabs, the clock's controls, the theme and the keys.

import { forgetPalette } from "./brush.js";
import { SPEEDS } from "./clock.js";
import { byId, make } from "./dom.js";
import { duration } from "./figures.js";

const tabs = [...document.querySelectorAll("[role=tab]")];

const THEME_KEY = "frlm-theme";

/** Reads the reader's choice of theme, after storing any new one. A browser may refuse both. */
function chosenTheme(theme) {
  try {
    if (theme) localStorage.setItem(THEME_KEY, theme);
    return localStorage.getItem(THEME_KEY);
  } catch {
    return theme;
  }
}

function showTab(name) {
  for (const tab of tabs) {
    const panel = byId(tab.getAttribute("aria-controls"));
    panel.hidden = panel.id !== name;
    tab.ariaSelected = !panel.hidden;
    tab.tabIndex = panel.hidden ? -1 : 0;
  }
}

export class Controls {
  #cameFrom; // what had the focus before the selection did

  constructor(viewer) {
    const { clock, film } = Object.assign(this, { viewer, clock: viewer.clock, film: viewer.film });
    byId("speed").append(...SPEEDS.map((speed) => new Option(`${speed}×`, speed)));
    byId("speed").addEventListener("change", ({ target }) => (clock.speed = Number(target.value)));
    byId("scrubber").addEventListener("input", ({ target }) =>
      clock.seek(target.value * film.duration),
    );
    byId("play").addEventListener("click", () => clock.toggle());
    byId("theme").addEventListener("click", () => this.#switchTheme());
    byId("show-help").addEventListener("click", () => byId("help").showModal());
    for (const [index, tab] of tabs.entries()) {
      tab.addEventListener("click", () => this.#open(tab));
      tab.addEventListener("keydown", ({ key }) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
        if (step) this.#open(tabs.at((index + step) % tabs.length), { enter: false });
      });
    }
    showTab("turns");

    // A page that frames this one may set the theme too.
    new MutationObserver(() => {
      forgetPalette();
      viewer.redraw();
    }).observe(document.documentElement, { attributeFilter: ["data-theme"] });
    const system = matchMedia("(prefers-color-scheme: dark)");
    const follow = () => {
      document.documentElement.dataset.theme = chosenTheme() ?? (system.matches ? "dark" : "light");
    };
    system.addEventListener("change", follow);
    follow();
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

  #open(tab, { enter = true } = {}) {
    const panel = byId(tab.getAttribute("aria-controls"));
    showTab(panel.id);
    (enter ? (panel.querySelector("input, select") ?? panel) : tab).focus();
    this.viewer.redraw();
  }

  #inspect() {
    const panel = byId("inspector");
    if (!panel.contains(document.activeElement)) this.#cameFrom = document.activeElement;
    panel.focus();
  }

  #leave() {
    const { activeElement } = document;
    activeElement.blur();
    if (byId("inspector").contains(activeElement)) this.#cameFrom?.focus({ preventScroll: true });
  }

  #switchTheme() {
    const { dataset } = document.documentElement;
    dataset.theme = chosenTheme(dataset.theme === "dark" ? "light" : "dark");
  }

  #bindKeys() {
    const { clock, viewer } = this,
      canvases = document.querySelectorAll("canvas[id]");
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
        (which) => {
          canvases[which].focus({ preventScroll: true });
          canvases[which].closest("section").scrollIntoView({ block: "nearest" });
        },
      ],
      [["Arrows"], "Select within that element; with Shift, 50 at a time"],
      [
        ["g"],
        "Set the clock to the selection's start",
        () => clock.seek(this.film.start[viewer.selected]),
      ],
      [[..."urb/c"], "Turns, Ranks, Buffers, Search or Diff", (which) => this.#open(tabs[which])],
      [["i"], "Go to the selection's texts", () => this.#inspect()],
      [["Escape"], "Go back from there, leave a field, or close this", () => this.#leave()],
      [["t"], "Light or dark", () => this.#switchTheme()],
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
      const pressing = key === " " && target.matches("button, summary");
      const scrolling = [" ", "Home", "End"].includes(key) && target.matches("pre, #inspector");
      if (typing || pressing || scrolling || byId("help").open) return;
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const [keys, , act] = bindings.find(([keys]) => keys.includes(key)) ?? [];
      if (!act) return;
      event.preventDefault();
      act(keys.indexOf(key));
    });
  }
}
