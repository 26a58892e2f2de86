// People: users and teams, with their quotas, tokens and machines. A user sees only their own.

import { call, post, watch } from "./api.js";
import { invite } from "./machines.js";
import * as parts from "./parts.js";
import { dollars, moment, plural, whole } from "./words.js";

const { button, field, fill, h, meter, unseen } = parts;
const POLL_MS = 5000;
const PAGE_USERS = 50;

export async function show({ node, signal, session }) {
  const isOwner = !session.user;
  const body = h("div.stack");
  let latest = [],
    offset = 0;
  const turnTo = (first) => {
    offset = first;
    draw({ users: latest });
  };
  const search = parts.searchBox("Search people", () => turnTo(0));
  const toolbar = h("div.toolbar", { hidden: true }, search);
  const then = (act) => async () => watcher.now(await act());
  const adding = () =>
    button(
      "Add a person",
      then(() => add(latest)),
      { kind: "primary" },
    );
  const small = (label, name, act) => button(label, then(act), { kind: "small", name });

  const tokens = (user) =>
    user.tokens.map(({ id, created }) => {
      const text = `Whoever signed in with this token of ${user.name}'s is out at once.`;
      const revoke = () =>
        parts.confirm("Revoke the token?", text, "Revoke", () => call("DELETE", `/tokens/${id}`));
      const options = { kind: "icon", name: `Revoke the token ${id}`, title: "Revoke" };
      return h(
        "span.chip",
        { title: `Made ${moment(created)}` },
        h("code", id.slice(0, 8)),
        isOwner && button(parts.icon("close"), then(revoke), options),
      );
    });
  const machines = ({ invites }) => {
    const names = invites.flatMap((each) => each.nodes);
    const unused = invites.filter((each) => !each.nodes.length).length;
    return [
      h("div.cell", names.join(", ") || "–"),
      unused && h("small", `${plural(unused, "invite")} unused`),
    ];
  };
  const remove = ({ id, name }) =>
    parts.confirm(
      `Remove ${name}?`,
      "Their tokens and machines stop working at once, and their runs stop. Their bill stays.",
      "Remove",
      () => call("DELETE", `/users/${id}`),
    );
  const actions = (user) =>
    h(
      "div.buttons.end",
      small("New token", `New token for ${user.name}`, () => newToken(user)),
      small("Invite", `Invite a machine of ${user.name}'s`, () => invite(user.name)),
      small("Edit", `Edit ${user.name}`, () => edit(user, latest)),
      small("Remove", `Remove ${user.name}`, () => remove(user)),
    );
  const columns = [
    ["Name", (user) => [h("strong", user.name), h("small", user.team ?? "No team")], "main"],
    ["Spent today", (user) => allowance(user.spent, user.quota), "broad"],
    ["Tokens", (user) => (user.tokens.length ? h("div.buttons", tokens(user)) : "–"), "broad"],
    ["Machines", machines],
    isOwner && [unseen("Actions"), actions, "actions"],
  ].filter(Boolean);
  const teamColumns = [
    ["Team", ([user]) => h("strong", user.team), "main"],
    ["Spent today", ([user]) => allowance(user.team_spent, user.team_quota), "broad"],
    isOwner && ["People", (members) => whole(members.length), "figure"],
    ["Cache", ([user]) => (user.shares_cache ? "Shared" : "Each their own")],
    isOwner && [
      unseen("Actions"),
      ([user]) => small("Edit", `Edit the team ${user.team}`, () => editTeam(user)),
      "actions",
    ],
  ].filter(Boolean);

  function draw({ users }) {
    latest = users;
    toolbar.hidden = users.length < 10 && !search.value;
    if (!users.length) {
      const text = "Add a colleague, and send them a link. They need only a browser.";
      return fill(body, parts.empty("people", "Only you so far", text, adding()));
    }
    const needle = search.value.trim().toLowerCase();
    const found = users.filter((user) =>
      `${user.name} ${user.team ?? ""}`.toLowerCase().includes(needle),
    );
    const teams = [
      ...Map.groupBy(
        found.filter((user) => user.team),
        (user) => user.team,
      ).values(),
    ];
    if (offset >= found.length) offset = 0;
    return fill(
      body,
      found.length
        ? parts.table("People", columns, found.slice(offset, offset + PAGE_USERS))
        : parts.empty("people", "Nobody matches", "Try a part of a name, or a team's."),
      found.length > PAGE_USERS && parts.offsetPager(offset, PAGE_USERS, found.length, turnTo),
      teams.length > 0 && [h("h2.section", "Teams"), parts.table("Teams", teamColumns, teams)],
    );
  }

  const [title, about] = isOwner
    ? ["People", "Each sees only their own runs and files. Quotas are for a day, in UTC."]
    : ["Account", "Your quota is for a day, in UTC. The conductor's owner can change it."];
  fill(node, parts.heading(title, about, isOwner && adding()), toolbar, body);
  const watcher = watch("/users", { signal, everyMs: POLL_MS, draw });
  await watcher.done;
}

const allowance = (spent, quota) =>
  quota === null
    ? [dollars(spent), h("small", "No quota")]
    : h(
        "span.gauge",
        meter(quota ? spent / quota : 1, spent >= quota ? "bad" : "busy"),
        `${dollars(spent)} of ${dollars(quota)}`,
      );

const amount = (usd) =>
  h("input", {
    type: "number",
    min: 0,
    max: 1e9,
    step: "any",
    placeholder: "No limit",
    value: usd ?? "",
  });
const amountIn = (input) => (input.value === "" ? null : +input.value);

function userForm(title, verb, user, everyone, save) {
  const NEW = "\n"; // which no team's name has
  const name = h("input", { required: true, maxLength: 64, value: user.name ?? "" });
  const quota = amount(user.quota);
  const teams = [...new Set(everyone.map((each) => each.team).filter(Boolean))].sort();
  const team = parts.select({}, [
    ["", "No team"],
    ...teams.map((each) => [each]),
    [NEW, "A new team…"],
  ]);
  const [teamName, teamQuota] = [h("input", { maxLength: 64 }), amount()];
  const newTeam = h(
    "div.pair",
    field("Team's name", teamName),
    field("Team's quota, USD a day", teamQuota),
  );
  team.value = user.team ?? "";
  team.onchange = () => (newTeam.hidden = !(teamName.required = team.value === NEW));
  team.onchange();
  const submit = () => {
    const typed = teamName.value.trim();
    if (team.value === NEW && teams.some((each) => each.toLowerCase() === typed.toLowerCase()))
      throw new Error("There is already a team of that name. Choose it from the list.");
    return save({
      name: name.value.trim(),
      quota: amountIn(quota),
      ...(team.value === NEW
        ? { team: typed, team_quota: amountIn(teamQuota) }
        : { team: team.value || null }),
    });
  };
  return parts.prompt(title, verb, submit, [
    field("Name", name),
    h("div.pair", field("Quota, USD a day", quota), field("Team", team)),
    newTeam,
  ]);
}

async function add(everyone) {
  const user = await userForm("Add a person", "Add", {}, everyone, (body) => post("/users", body));
  if (user) await newToken(user);
}

const change = (user, body) => call("PATCH", `/users/${user.id}`, { body });
const edit = (user, everyone) =>
  userForm(`Edit ${user.name}`, "Save", user, everyone, (body) => change(user, body));

function editTeam(member) {
  const quota = amount(member.team_quota);
  const save = ({ shared }) =>
    change(member, { team_quota: amountIn(quota), shares_cache: shared.checked });
  return parts.prompt(`Edit the team ${member.team}`, "Save", save, [
    field("Quota, USD a day", quota, "For all of its people together."),
    parts.tick("They reuse each other's answers", { name: "shared", checked: member.shares_cache }),
  ]);
}

async function newToken({ id, name }) {
  const { token, code } = await post("/tokens", { user: id });
  parts.dialog(
    `Let ${name} in`,
    h("p", "This link signs them in once, within 10 minutes."),
    parts.copyable("The link", `${location.origin}${location.pathname}#code=${code}`),
    h("p", "This token signs them in at any time, and works for the API. It is not shown again."),
    parts.copyable("The token", token),
    /^(localhost|127\.|\[::1\])/.test(location.hostname) &&
      parts.note(
        "warn",
        "This address works only on this machine. Others need the conductor's own.",
      ),
  );
}
