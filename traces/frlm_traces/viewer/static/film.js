// A run's spans as columns indexed by span id, put together from the pages that span_columns.py writes.

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  uint32: Uint32Array,
  uint8: Uint8Array,
};
const MAX_WORKERS = 100; // any more share one lane
const PAUSE_SHARE = 0.03; // the wait for a resume is drawn as at most this share of what came before

/** The ranges of rows in which the ids count up by one. Each is copied as a block. */
function stretchesOf(ids) {
  const stretches = [];
  for (let first = 0, end = 1; end <= ids.length; end++) {
    if (ids[end] === ids[end - 1] + 1) continue;
    stretches.push([first, end]);
    first = end;
  }
  return stretches;
}

function sharedLength(a, b = "") {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

export class Film {
  size = 1; // the highest id, plus one
  version = 0; // changes whenever the data does
  duration = 0.001;
  workers = [];
  labels = {};
  paths = {};
  faulted = new Map(); // the conductor's verdict, "rejected" or "disputed", by attempt
  cutOff = new Set(); // spans that a crash left open
  parts = []; // one for each time that the run started: { id, pauseS, shiftS, totals }
  #workerNumbers = new Map();
  #stamp;

  get live() {
    return this.status === "running";
  }

  /** The conductor's counts, unless it recorded none or crashed before it could bring them up to date. */
  get totals() {
    const totals = this.parts.at(-1)?.totals;
    return totals && (totals.final || this.live) ? totals : null;
  }

  /** Takes in a page of columns. A span in it replaces the one with the same id. */
  splice(buffer) {
    const headerBytes = new DataView(buffer).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerBytes)));
    const { run, title, status, result, cut, rows } = header;
    const stamp = JSON.stringify([status, result]);
    if (!rows && !this.live && stamp === this.#stamp) return;
    this.#stamp = stamp;
    Object.assign(this, { run, title, status, result, cut, FLAG: header.flags });
    for (const [id, [label, path]] of Object.entries(header.labels))
      [this.labels[id], this.paths[id]] = [label, path];
    for (const [id, verdict] of Object.entries(header.faulted)) this.faulted.set(+id, verdict);
    this.KIND = Object.fromEntries(header.kinds.map((name, number) => [name, number]));
    this.kindNames = header.kinds;
    this.maxCost = header.maxCost ?? this.maxCost;

    const columns = {};
    let offset = 4 + headerBytes;
    for (const [name, type] of Object.entries(header.columns)) {
      columns[name] = new ARRAYS[type](buffer, offset, rows);
      offset += columns[name].byteLength;
    }
    const numbers = [0, ...header.workers.map((worker) => this.#numberOf(worker))];
    columns.worker = columns.worker.map((number) => numbers[number]);
    const ids = columns.id;
    const stretches = stretchesOf(ids);
    for (const [, end] of stretches) this.size = Math.max(this.size, ids[end - 1] + 1);
    for (const [name, values] of Object.entries(columns)) {
      const column = new values.constructor(this.size);
      column.set(this[name] ?? []);
      for (const [first, end] of stretches) column.set(values.subarray(first, end), ids[first]);
      this[name] = column;
    }
    this.#join(ids, header.totals);
    const latest = this.live ? this.#latest(this.size) : this.#close(this.size);
    const now = this.live ? header.now - (this.parts.at(-1)?.shiftS ?? 0) : 0;
    this.duration = Math.max(0.001, latest, now);
    this.#index();
    this.version++;
  }

  /** What to ask for next: spans that are new, and those that were open or not yet written. */
  wanted() {
    const again = [];
    for (let id = this.parts.at(-1)?.id ?? 1; this.live && id < this.size; id++) {
      if (this.kind[id] === this.KIND.absent || this.end[id] === Infinity) again.push(id);
    }
    return { after: this.size - 1, again };
  }

  /** The nearest span above `id` that is of one of these kinds, or 0. */
  above(id, ...kinds) {
    // A parent starts before its child, so the walk ends even in a damaged trace.
    while (this.parent[id] < id) {
      id = this.parent[id];
      if (kinds.includes(this.kind[id])) return id;
    }
    return 0;
  }

  /** The call or root turn that an attempt is for. Any other span is a step of its own. */
  stepOf(id) {
    const { KIND } = this;
    return (this.kind[id] === KIND.attempt && this.above(id, KIND.call, KIND.turn)) || id;
  }

  sessionName(id) {
    if (this.parent[id]) return this.labels[id] ?? "child run";
    return id > this.parts[0]?.id ? "root run, resumed" : "root run";
  }

  /** How a span ended, as the name of a colour. */
  outcome(id) {
    const flags = this.flags[id],
      { FLAG } = this;
    if (flags & FLAG.stopped) return "stopped";
    if (flags & FLAG.failed) return "failed";
    if (flags & FLAG.cached) return "cached";
    return this.faulted.get(id) ?? (this.end[id] === Infinity ? "running" : "done");
  }

  seconds(id) {
    return Math.min(this.end[id], this.duration) - this.start[id];
  }

  /** What a call's colour is at a given time. */
  state(id, time) {
    if (time >= this.end[id]) return this.outcome(id);
    return time >= this.sent[id] ? "running" : "queued";
  }

  /** Moves the spans that have just come, so that each part of a resumed run follows the last. */
  #join(ids, totals) {
    const { start, end, parts } = this;
    for (const id of ids) {
      if (!this.parent[id] && id in totals) {
        if (id > (parts.at(-1)?.id ?? 0)) {
          const shiftS = parts.at(-1)?.shiftS ?? 0,
            stopped = this.#close(id);
          const pauseS = parts.length ? start[id] - shiftS - stopped : 0;
          parts.push({ id, pauseS, shiftS: shiftS + Math.max(0, pauseS - PAUSE_SHARE * stopped) });
        }
        parts.find((part) => part.id === id).totals = totals[id];
      }
      if (parts.length < 2) continue;
      const { shiftS } = parts.findLast((part) => part.id <= id) ?? parts[0];
      start[id] -= shiftS;
      end[id] -= shiftS;
    }
  }

  /** The last sign of life among the spans with lower ids. */
  #latest(before) {
    const { start, end } = this;
    let latest = 0;
    for (let id = 1; id < before; id++)
      latest = Math.max(latest, end[id] === Infinity ? start[id] : end[id]);
    return latest;
  }

  /** Nothing will end those that are still open, so they end here. Gives the time. */
  #close(before) {
    const latest = this.#latest(before);
    for (let id = 1; id < before; id++) {
      if (this.end[id] !== Infinity) continue;
      this.end[id] = latest;
      this.flags[id] |= this.FLAG.stopped;
      this.cutOff.add(id);
    }
    return latest;
  }

  #numberOf([name, operator, venue, validator]) {
    const key = JSON.stringify([name, operator, venue, validator]);
    if (!this.#workerNumbers.has(key)) {
      if (this.workers.some((other) => other.name === name))
        name += validator ? " (validator)" : ` (${operator.slice(0, 6)})`;
      this.workers.push({ name, group: validator ? "validators" : venue });
      this.#workerNumbers.set(key, this.workers.length);
    }
    return this.#workerNumbers.get(key);
  }

  #index() {
    const { kind, start, end, parent, flags, workers, KIND, FLAG } = this;
    const ofKind = this.kindNames.map(() => []);
    for (let id = 1; id < this.size; id++) ofKind[kind[id]].push(id);
    this.all = Object.fromEntries(this.kindNames.map((name, number) => [name, ofKind[number]]));
    // The program's sub-queries. A resume asks again what was stopped, so it would be drawn twice.
    const resumed = this.parts.at(-1)?.id ?? 0;
    this.calls = this.all.call.filter(
      (id) => flags[id] & FLAG.placed && (id > resumed || !(flags[id] & FLAG.stopped)),
    );

    this.sent = end.slice(); // when a call left the queue
    const others = { name: "all others", group: "mixed", attempts: [] };
    for (const [index, worker] of workers.entries())
      Object.assign(worker, { attempts: [], lane: index < MAX_WORKERS ? worker : others });
    for (const id of this.all.attempt) {
      const worker = workers[this.worker[id] - 1];
      worker?.attempts.push(id);
      if (worker?.lane === others) others.attempts.push(id);
      const call = kind[parent[id]] === KIND.call ? parent[id] : this.stepOf(id);
      this.sent[call] = Math.min(this.sent[call], start[id]);
    }
    const rank = (worker) => `${+(worker.group === "validators")} ${worker.group} ${worker.name}`;
    this.crew = [...new Set(workers.map((worker) => worker.lane))].sort((a, b) =>
      rank(a).localeCompare(rank(b), "en", { numeric: true }),
    );
    // Where each name first differs from all the others, which shortening it must keep.
    const named = this.crew.toSorted((a, b) => (a.name < b.name ? -1 : 1));
    named.forEach((worker, index) => {
      const near = [named[index - 1], named[index + 1]];
      worker.keep = Math.max(...near.map((other) => sharedLength(worker.name, other?.name)));
    });
  }
}
