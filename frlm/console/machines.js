// Machines: each worker and validator as it is now, and inviting, draining and revoking them.

import { call, get, post, sentence, watch } from "./api.js";
import * as parts from "./parts.js";
import { dollars, duration, joined, moment, percent, plural, whole } from "./words.js";

const { badge, button, field, fill, h, meter, select, toneOf, unseen } = parts;
const PAGE_MACHINES = 50;
const POLL_MS = 2000;
const MAX_SQUARES = 2000;
const TROUBLE_FIRST = ["bad", "warn", "busy", "good", "off"];
const WHY = {
  offline: "Its link has closed. It joins again by itself when it can.",
  silent: "It is connected, but has stopped answering.",
  draining: "It is finishing its jobs, and gets no more.",
  drained: "It gets no jobs, and can be switched off.",
};
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export async function show({ node, signal, session }) {
  const isOwner = !session.user;
  let latest,
    offset = 0;
  const turnTo = (first) => {
    offset = first;
    if (latest) draw(latest);
  };
  const search = parts.searchBox("Search by name, model, state or user", () => turnTo(0));
  const [summary, body] = [h("div.stack"), h("div.stack")];
  const toolbar = h("div.toolbar", { hidden: true }, search);
  const inviting = () => button("Invite a machine", () => invite(), { kind: "primary" });

  const drain = async ({ id, name }, method) => {
    await call(method, `/machines/${id}/drain`);
    parts.toast(`${name} gets ${method === "PUT" ? "no new jobs" : "jobs again"}.`);
    watcher.now();
  };
  const revoke = async ({ name, operator }) => {
    const others = latest.machines.filter((each) => each.operator === operator).length - 1;
    const also = others ? `, with the ${plural(others, "other machine")} of its invite` : "";
    const text = `It is sent away at once${also}. Its cached answers are dropped; draining keeps them.`;
    await parts.confirm(`Revoke ${name}?`, text, "Revoke", () =>
      call("DELETE", `/invites/${operator}`),
    );
    watcher.now();
  };
  const actions = (machine) => {
    if (machine.operator === "owner") return null;
    const small = (label, act, key) =>
      button(label, act, {
        kind: "small",
        name: `${label} ${machine.name}`,
        key: key + machine.id,
      });
    return h(
      "div.buttons.end",
      machine.is_drained
        ? small("Undrain", () => drain(machine, "DELETE"), "drain")
        : small("Drain", () => drain(machine, "PUT"), "drain"),
      small("Revoke", () => revoke(machine), "revoke"),
    );
  };
  const columns = [
    ["Machine", identity, "main"],
    ["State", (each) => [badge(each.state), h("small", why(each))], "state"],
    ["Models", (each) => h("div.cell", { title: each.model ?? "" }, each.model), "models"],
    [
      "Load",
      (each) => h("span.gauge", meter(each.running / each.slots), `${each.running}/${each.slots}`),
    ],
    [
      "A call",
      (each) => (each.seconds_per_call === null ? "–" : duration(each.seconds_per_call)),
      "figure",
    ],
    ["Done", (each) => whole(each.completed), "figure"],
    ["Reputation", reputation, "figure"],
    ["Earned", (each) => (each.earned === null ? "–" : dollars(each.earned)), "figure"],
    isOwner && [unseen("Actions"), actions, "actions"],
  ].filter(Boolean);

  function draw(found) {
    const all = (latest = found).machines;
    toolbar.hidden = !all.length;
    if (!all.length) {
      const text = isOwner
        ? "Invite a machine that has a model, and runs will use it."
        : "Ask whoever runs this conductor to add one.";
      fill(summary);
      return fill(body, parts.empty("machines", "No machines yet", text, isOwner && inviting()));
    }
    // Idle and busy rank alike, or rows would jump about as jobs come and go.
    const rank = (each) => TROUBLE_FIRST.indexOf(toneOf(each.state).replace("busy", "good"));
    all.sort((a, b) => rank(a) - rank(b) || byName(a.name, b.name));
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = all.filter(({ name, model, state, user, role, venue }) => {
      const text = [name, model, state, user, role, venue].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    if (offset >= matching.length) offset = 0;
    const shown = matching.slice(offset, offset + PAGE_MACHINES);
    fill(summary, overview(all, found.queued));
    return fill(
      body,
      shown.length
        ? parts.table("Machines", columns, shown)
        : parts.empty("machines", "No machine matches", "Try fewer words."),
      matching.length > PAGE_MACHINES &&
        parts.offsetPager(offset, PAGE_MACHINES, matching.length, turnTo),
    );
  }

  const about = "The workers that answer, and the validators that check them.";
  const more = isOwner && [button("Unused invites", unusedInvites), inviting()];
  fill(node, parts.heading("Machines", about, more), summary, toolbar, body);
  const watcher = watch("/machines", { signal, everyMs: POLL_MS, draw });
  await watcher.done;
}

const identity = ({ name, role, venue, trusted, user }) => [
  h("strong", { dir: "auto" }, name),
  h("small", joined([role === "validator" && role, venue, trusted && "trusted", user])),
];

function why({ state, detail, queued }) {
  if (detail) return sentence(detail);
  if (state === "idle") return queued ? "Waiting for its turn." : "No job is waiting for it.";
  return WHY[state] ?? (queued ? `${plural(queued, "job")} waiting.` : "");
}

function reputation({ reputation: score, record }) {
  const weak = Object.entries(record).filter(([, rate]) => rate < 0.995);
  return [score.toFixed(2), weak.map(([name, rate]) => h("small", `${name} ${percent(rate)}`))];
}

function overview(all, queued) {
  const present = all.filter((each) => each.state !== "offline");
  const sum = (name) => present.reduce((total, each) => total + each[name], 0);
  const count = (role) => whole(present.filter((each) => each.role === role).length);
  const states = Map.groupBy(all, (each) => each.state);
  const square = ({ state, name }) => h(`i.${toneOf(state)}`, { title: `${name}: ${state}` });
  const key = ([state, some]) =>
    h("span", h(`i.${toneOf(state)}`), `${whole(some.length)} ${state}`);
  return [
    parts.tiles([
      ["Workers", count("worker")],
      ["Validators", count("validator")],
      ["Slots in use", `${whole(sum("running"))} of ${whole(sum("slots"))}`],
      ["Jobs waiting", whole(queued)],
    ]),
    all.length > 8 &&
      h(
        "div.card.padded.stack.tight",
        h("div.squares", { "aria-hidden": "true" }, all.slice(0, MAX_SQUARES).map(square)),
        h("div.legend", [...states].map(key)),
      ),
  ];
}

export async function invite(user) {
  const [{ users }, { has_relay }] = await Promise.all([get("/users"), get("/invites")]);
  const role = select({}, [
    ["worker", "Worker: answers sub-queries"],
    ["validator", "Validator: checks other machines' answers"],
    ["client", "Client: asks from the command line"],
  ]);
  const owner = select({}, [["", "Nobody's"], ...users.map(({ name }) => [name])]);
  owner.value = user ?? "";
  const venue = select({}, [["edge"], ["local"], ["datacenter"]]);
  const uses = h("input", { type: "number", min: 1, max: 1e6, value: 1, required: true });
  const create = ({ trusted, relay }) =>
    post("/invites", {
      role: role.value,
      user: owner.value || null,
      venue: venue.value,
      uses: +uses.value,
      trusted: trusted.checked,
      via: relay?.checked ? "relay" : "direct",
    });
  const made = await parts.prompt("Invite a machine", "Make the invite", create, [
    h("div.pair", field("Role", role), field("Whose it is", owner)),
    h("div.pair", field("Venue", venue), field("Machines that it admits", uses)),
    parts.tick("Trusted: it may write programs, and is not audited", { name: "trusted" }),
    has_relay && parts.tick("It joins through a relay", { name: "relay" }),
    h("p.quiet", "A machine reads each prompt that it is sent. Invite only those that may."),
  ]);
  if (!made) return;
  const isClient = role.value === "client";
  parts.dialog(
    "Run this on the machine",
    parts.copyable("The command", `frlm ${isClient ? "join" : role.value} ${made.code}`),
    h(
      "p.quiet",
      "It works for 24 hours, and is not shown again. Keep it secret. ",
      !isClient && ["To lend a model of your choice, add ", h("code", "--model ollama:qwen3"), "."],
    ),
    made.is_local &&
      parts.note(
        "warn",
        "It works only on the conductor's own machine. For others, start the conductor with ",
        h("code", "--listen 0.0.0.0:7465"),
        " and make another.",
      ),
  );
}

async function unusedInvites() {
  const body = h("div");
  const draw = async () => {
    const open = (await get("/invites")).invites.filter((each) => each.state === "unused");
    const revoke = ({ id }) =>
      button("Revoke", () => call("DELETE", `/invites/${id}`).then(draw), {
        kind: "small",
        name: `Revoke ${id}`,
      });
    const columns = [
      ["Role", (each) => [each.role, h("small", each.user ?? each.id)], "main"],
      ["Admits", (each) => whole(each.uses_left), "figure"],
      ["Until", (each) => moment(each.expires), "figure"],
      [unseen("Actions"), revoke, "actions"],
    ];
    const none = h("p.quiet", "Every invite has been used, has expired or was revoked.");
    fill(body, open.length ? parts.table("Invites", columns, open.slice(-200)) : none);
  };
  await draw();
  parts.dialog("Unused invites", body);
}
