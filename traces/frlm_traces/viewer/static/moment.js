// The sums of a run at one time. One pass over typed arrays is quick enough to make every frame.

export function momentOf(film, time) {
  const crew = film.crew.map((worker) => loadOf(film, worker, time));
  const sum = (name) => crew.reduce((total, load) => total + load[name], 0);
  return {
    time,
    crew,
    cost: sum("cost"),
    tokens: sum("input") + sum("output"),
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
    if (!(flags[id] & FLAG.failed)) done++;
    else if (!(flags[id] & FLAG.cancelled)) failed++;
    input += film.input[id];
    output += film.output[id];
    cost += film.cost[id];
    if (film.cost[id] > film.cost[dearest]) dearest = id;
  }
  return { worker, running, done, failed, input, output, cost, latest, dearest };
}

function callsAt(film, time) {
  const { start, end, sent, flags, FLAG } = film;
  let asked = 0,
    queued = 0,
    finished = 0,
    failed = 0,
    cached = 0,
    lastHit = 0;
  for (const id of film.all.call) {
    if (start[id] > time) break;
    asked++;
    if (end[id] <= time) {
      finished++;
      if (flags[id] & FLAG.failed && !(flags[id] & FLAG.cancelled)) failed++;
      if (flags[id] & FLAG.cached) [cached, lastHit] = [cached + 1, id];
    } else if (sent[id] > time) queued++;
  }
  return { asked, queued, finished, failed, cached, lastHit };
}
