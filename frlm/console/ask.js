// Ask: files and a question, and then the conversation about them.

import { load } from "./api.js";
import { Files } from "./files.js";
import { answer, caveats, follow, TABLE_PROGRAMS, totals } from "./outcome.js";
import { fill, form, h, heading, select } from "./parts.js";
import { noModel, start } from "./starting.js";
import { plural } from "./words.js";

const WAYS = [
  ["", "Answer the question"],
  ["summarize", "Summarise everything"],
  ["extract", "Find every passage about it"],
];
let files;

export async function show(screen, id) {
  if (id) return conversation(screen, id);
  files ??= new Files("ask", "PDF, Word, slides, spreadsheets, mail, logs, code and archives");
  const way = select({ "aria-label": "What to do" }, WAYS);
  const send = async (query) => {
    const body = { query, upload: await files.ready(), program: way.value || null };
    const run = await start(body, screen.signal);
    if (run) location.hash = `#/ask/${run}`;
  };
  screen.node.classList.add("narrow");
  return fill(
    screen.node,
    heading("Ask", "Ask about any amount of text. Each answer shows where it came from."),
    noModel(screen.session),
    files.node,
    composer("What would you like to know?", send, way),
  );
}

function composer(placeholder, send, ...more) {
  const box = h("textarea", { rows: 2, required: true, placeholder, "aria-label": "Question" });
  const submit = () => send(box.value.trim());
  const row = h("div.bar", h("div", more), h("button.primary", "Ask"));
  const node = form("form.card.composer", submit, box, row);
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    node.requestSubmit();
  };
  return node;
}

async function conversation({ node, signal }, id) {
  const runs = [await load(`/runs/${id}/details`, {}, signal)];
  while (runs[0].follows) {
    const earlier = await load(`/runs/${runs[0].follows}/details`, {}, signal).catch((error) => {
      if (error.status !== 404) throw error; // else it has been deleted
    });
    if (!earlier) break;
    runs.unshift(earlier);
  }
  const { files: names, file_count: count } = runs[0];
  const about =
    count === 1 ? names[0] : `${plural(count, "file")}: ${names.slice(0, 3).join(", ")}`;
  const turns = h("div.turns");
  let last, ended;

  const add = ({ run, query }) => {
    const reply = h("div.card.padded.stack", { "aria-live": "polite" });
    const draw = async () => {
      const details = await follow(reply, run, signal);
      const isTable = details.result && TABLE_PROGRAMS.includes(details.program);
      fill(
        reply,
        answer(details),
        isTable && h("p", h("a", { href: `#/tables/${run}` }, "Open the table")),
        caveats(details, () => void (ended = draw())),
        totals(details),
      );
    };
    turns.append(h("article", h("h2.question", { dir: "auto" }, query || "(no question)"), reply));
    [last, ended] = [run, draw()];
  };
  const send = async (query) => {
    await ended;
    const run = await start({ query, follows: last }, signal);
    if (!run) return;
    history.replaceState(null, "", `#/ask/${run}`);
    next.reset();
    add({ run, query });
    next.scrollIntoView({ block: "end" });
    ended.then(() => turns.lastChild.scrollIntoView({ block: "nearest" }));
  };
  const next = composer("Ask a follow-up", send);
  node.classList.add("narrow");
  fill(
    node,
    heading(
      "Ask",
      count ? `About ${about}${count > 3 ? ", …" : ""}` : "",
      h("a.plain", { href: "#/ask" }, "New question"),
    ),
    turns,
    next,
  );
  runs.forEach(add);
  await ended;
}
