// The sums of a run at one time. One pass over typed arrays is quick enough to make every frame.

export function momentOf(film, time) {
  const crew = film.crew.map((worker) => loadOf(film, worker, time));
  const sum = (name) => crew.reduce((total, load) => total + load[name], 0);
  return {
    time,
    crew,
    cost: sum("cost"),
    ...callsAt(film, time),
  };
}

function loadOf(film, worker, time) {
  const { start, end, flags, FLAG } = film;
  const running = [];
  let done = 0,
    failed = 0,
    input = 0,
    output = 0,
    cost = 0;
  let latest = worker.attempts[0],
    dearest = latest;
  for (const id of worker.attempts) {
    if (start[id] > time) break;
    latest = id;
    if (end[id] > time) {
      running.push(id);
      continue;
    }
    if (!(flags[id] & FLAG.stopped)) flags[id] & FLAG.failed ? failed++ : done++;
    input += film.input[id];
    output += film.output[id];
    cost += film.cost[id];
    if (film.cost[id] > film.cost[dearest]) dearest = id;
  }
  return { worker, running, done, failed, input, output, cost, latest, dearest };
}

/** At the end of the clock, the counts are the conductor's. Before it, they are of the spans so far. */
function callsAt(film, time) {
  const { start, end, sent, flags, FLAG } = film;
  let asked = 0,
    queued = 0,
    answered = 0,
    failed = 0,
    cached = 0,
    lastHit = 0;
  for (const id of film.calls) {
    if (start[id] > time) break;
    asked++;
    if (end[id] > time) queued += sent[id] > time;
    else if (!(flags[id] & FLAG.stopped)) {
      flags[id] & FLAG.failed ? failed++ : answered++;
      if (flags[id] & FLAG.cached) [cached, lastHit] = [cached + 1, id];
    }
  }
  const lastCall = film.calls[asked - 1];
  const recorded = time >= film.duration && film.totals;
  if (recorded) {
    const { cancelled, limit, ...failures } = recorded.unanswered;
    ({ asked, answered, cached } = recorded);
    failed = Object.values(failures).reduce((sum, count) => sum + count, 0);
  }
  return { asked, queued, answered, failed, cached, lastCall, lastHit };
}
