// One run in the viewer, with what can be done to it. With a second run, the two are compared.

import { address, download, post, watch } from "./api.js";
import { canResume, resume } from "./outcome.js";
import { badge, button, fill, h, heading } from "./parts.js";
import { deleteRuns, resultOf } from "./runs.js";
import { moment } from "./words.js";

const POLL_MS = 2000;

export async function show({ node, signal }, id, rival) {
  const top = h("div");
  const frame = h("iframe", { title: "The run in the viewer" });
  const matchTheme = () => {
    const root = frame.contentDocument?.documentElement;
    if (root) root.dataset.theme = document.documentElement.dataset.theme;
  };
  frame.onload = () => {
    // This page has the title and the theme's switch already.
    const inside = (selector) => frame.contentDocument?.querySelector(selector);
    inside("footer")?.append(inside("#show-help"));
    inside("header")?.toggleAttribute("hidden", true);
    matchTheme();
  };
  addEventListener("theme", matchTheme, { signal });

  const draw = (details) => {
    const { run, query, program, status, user, started } = details;
    const [href, label] = resultOf(details);
    const exported = (format, name) =>
      button(name, () => download(`/runs/${run}/export`, { format }), { key: format });
    const then = (act) => async () => watcher.now(await act());
    const remove = async () => (await deleteRuns([run])) && location.replace("#/runs");
    fill(
      top,
      heading(
        query || program,
        [badge(status), ` ${user} · ${moment(started)} · ${run}`],
        h("a.plain", { href, "data-key": "result" }, label),
        status === "running" &&
          button(
            "Cancel",
            then(() => post(`/runs/${run}/cancel`)),
          ),
        canResume(details) &&
          button(
            "Resume",
            then(() => resume(details)),
          ),
        exported("html", "Export page"),
        status !== "running" && exported("frlm", "Export run file"),
        status !== "running" && button("Delete", remove, { key: "delete" }),
      ),
    );
    if (frame.isConnected) return;
    frame.src = address(`/runs/${run}/view/index.html`) + (rival ? `#diff=${rival}` : "");
    node.append(frame);
  };
  node.classList.add("full");
  fill(node, top);
  const watcher = watch(`/runs/${id}/details`, { signal, everyMs: POLL_MS, draw });
  await watcher.done;
}
