// Starts a run. A large one shows its estimate first.

import { post, sentence } from "./api.js";
import { h, note, prompt, tiles } from "./parts.js";
import { dollars, duration, whole } from "./words.js";

const LARGE = { calls: 200, cost: 0.25, seconds: 300 };

/** Gives the run's id, or undefined if the user thought better of it. */
export async function start(body, signal) {
  const begin = async () => (await post("/runs", body)).run;
  let estimate;
  try {
    estimate = await post("/estimates", body, signal);
  } catch (error) {
    if (error.code !== "no_estimate") throw error;
    return prompt("There is no estimate", "Start anyway", begin, note("warn", error.message));
  }
  const { calls, cached, cost, seconds, notes } = estimate;
  const isLarge = Object.entries(LARGE).some(([name, most]) => estimate[name] > most);
  if (!isLarge) return begin();
  return prompt("This is a large job", "Start", begin, [
    tiles([
      ["Calls", whole(calls)],
      ["Cost", cost === null ? "unknown" : dollars(cost)],
      ["Time, about", duration(Math.max(1, seconds))],
    ]),
    notes.map((each) => h("p.quiet", sentence(each))),
    h(
      "p.quiet",
      cached && `${whole(cached)} more are answered from the cache. `,
      "You can cancel it at any time.",
    ),
  ]);
}

export const noModel = (session) =>
  !session.has_model &&
  note(
    "warn",
    "No machine with a model is connected, so a run will wait for one. ",
    h("a", { href: "#/machines" }, "See the machines"),
  );
