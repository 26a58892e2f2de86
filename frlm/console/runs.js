// Runs: the list, to search, compare and delete from.

import { call, watch } from "./api.js";
import { TABLE_PROGRAMS } from "./outcome.js";
import * as parts from "./parts.js";
import { dollars, duration, moment, plural, whole } from "./words.js";

const { badge, button, empty, fill, h, heading, unseen } = parts;
const PAGE_RUNS = 50;
const POLL_MS = 3000;
const STATUSES = ["running", "complete", "partial", "failed", "interrupted"];

export const resultOf = ({ run, program }) =>
  TABLE_PROGRAMS.includes(program) ? [`#/tables/${run}`, "Table"] : [`#/ask/${run}`, "Answer"];

/** Gives whether they were deleted. */
export const deleteRuns = (ids) =>
  parts.confirm(
    `Delete ${plural(ids.length, "run")}?`,
    "Answers, corrections and any text that no other run holds are erased. This cannot be undone.",
    "Delete",
    async () => {
      for (const id of [...ids]) {
        await call("DELETE", `/runs/${id}`);
        ids.shift(); // so that a second try does not ask for it again
      }
    },
  );

export async function show({ node, signal, session }) {
  const pages = [undefined]; // the `before` of each page up to this one
  const chosen = new Set();
  const refilter = () => turn(() => pages.splice(1));
  const search = parts.searchBox("Search runs", refilter);
  const status = parts.select({ "aria-label": "Status", onchange: refilter }, [
    ["", "Any status"],
    ...STATUSES.map((each) => [each]),
  ]);
  const [actions, body] = [h("div.buttons"), h("div.stack")];
  const toolbar = h("div.toolbar", h("div.buttons.grow", search, status), actions);

  const turn = (change) => {
    change();
    watcher.now();
  };
  const remove = async () => {
    await deleteRuns([...chosen]).then((isDone) => isDone && chosen.clear());
    turn(drawActions);
  };
  const compare = () => (location.hash = `#/runs/${[...chosen].join("/")}`);
  const drawActions = () =>
    fill(
      actions,
      h("span.quiet", chosen.size ? `${whole(chosen.size)} chosen` : "None chosen"),
      button("Compare", compare, { disabled: chosen.size !== 2, title: "Two runs" }),
      button("Delete", remove, { disabled: !chosen.size }),
    );
  const chooser = ({ run }) =>
    h("input", {
      type: "checkbox",
      checked: chosen.has(run),
      "aria-label": `Choose run ${run}`,
      "data-key": `choose ${run}`,
      onchange: ({ target }) => drawActions(chosen[target.checked ? "add" : "delete"](run)),
    });
  const title = (run) => [
    h(
      "a.title",
      { href: `#/runs/${run.run}`, dir: "auto", "data-key": run.run },
      run.query || run.program,
    ),
    h("small", `${run.run} · ${run.program.replace(/\.py$/, "")}`),
  ];
  const result = (run) => {
    const [href, label] = resultOf(run);
    return h("a.small", { href, "data-key": href }, label);
  };
  const columns = [
    [unseen("Choose"), chooser, "choice"],
    ["Question", title, "main"],
    ["Status", (run) => badge(run.status)],
    !session.user && ["User", (run) => run.user],
    ["Cost", (run) => run.usage && dollars(run.usage.cost), "figure"],
    ["Took", (run) => run.ended && duration(run.ended - run.started), "figure"],
    ["Started", (run) => moment(run.started), "figure"],
    [unseen("Result"), result, "actions"],
  ].filter(Boolean);

  const draw = ({ runs: found, next }) => {
    const isFiltered = search.value || status.value || pages.length > 1;
    const first = (pages.length - 1) * PAGE_RUNS;
    toolbar.hidden = !found.length && !isFiltered;
    if (!found.length && pages.length > 1) return turn(() => pages.pop());
    if (!found.length && isFiltered)
      return fill(body, empty("runs", "No run matches", "Try fewer words, or another status."));
    if (!found.length) {
      const ask = h("a.primary", { href: "#/ask" }, "Ask a question");
      return fill(body, empty("runs", "No runs yet", "Each question and table is kept here.", ask));
    }
    return fill(
      body,
      parts.table("Runs", columns, found),
      parts.pager(
        `${whole(first + 1)} to ${whole(first + found.length)}, newest first`,
        pages.length > 1 && (() => turn(() => pages.pop())),
        next && (() => turn(() => pages.at(-1) !== next && pages.push(next))),
      ),
    );
  };
  const query = () => ({
    search: search.value,
    status: status.value,
    before: pages.at(-1),
    limit: PAGE_RUNS,
  });
  drawActions();
  const about = session.user
    ? "Everything that you have asked."
    : "Everything asked of this conductor.";
  fill(node, heading("Runs", about), toolbar, body);
  const watcher = watch("/runs", { query, signal, everyMs: POLL_MS, draw });
  await watcher.done;
}
