// A run's spans as columns indexed by span id, put together from the pages that span_columns.py writes.

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  uint32: Uint32Array,
  uint8: Uint8Array,
};
const MAX_WORKERS = 100; // any more share one lane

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

export class Film {
  size = 1; // the highest id, plus one
  version = 0; // changes whenever the data does
  duration = 0.001;
  workers = [];
  labels = {};
  #workerNumbers = new Map();

  get live() {
    return this.status === "running";
  }

  /** Takes in a page of columns. A span in it replaces the one with the same id. */
  splice(buffer) {
    const headerBytes = new DataView(buffer).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerBytes)));
    const { run, title, status, started, cut, rows } = header;
    Object.assign(this, { run, title, status, started, cut, FLAG: header.flags });
    Object.assign(this.labels, header.labels);
    this.KIND = Object.fromEntries(header.kinds.map((name, number) => [name, number]));
    this.kindNames = header.kinds;
    this.maxCost ??= header.maxCost;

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
    for (const id of header.outvoted) this.flags[id] |= this.FLAG.disputed;
    this.#index();
    this.version++;
  }

  /** What to ask for next: spans that are new, and those that were open or not yet written. */
  wanted() {
    const again = [];
    for (let id = 1; id < this.size; id++) {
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

  /** How a span ended, as the name of a colour. */
  outcome(id) {
    const flags = this.flags[id],
      { FLAG } = this;
    if (flags & FLAG.cancelled) return "queued";
    if (flags & FLAG.failed) return "failed";
    if (flags & FLAG.disputed) return "disputed";
    if (flags & FLAG.cached) return "cached";
    return this.end[id] === Infinity ? "running" : "done";
  }

  seconds(id) {
    return Math.min(this.end[id], this.duration) - this.start[id];
  }

  /** What a call's colour is at a given time. */
  state(id, time) {
    if (time >= this.end[id]) return this.outcome(id);
    return time >= this.sent[id] ? "running" : "queued";
  }

  #numberOf([name, operator, venue, validator]) {
    const key = JSON.stringify([name, operator, venue, validator]);
    if (!this.#workerNumbers.has(key)) {
      if (this.workers.length === MAX_WORKERS)
        [name, venue, validator] = ["all others", "mixed", false];
      if (this.workers.length <= MAX_WORKERS) {
        this.workers.push({
          name,
          group: validator ? "validators" : venue,
          number: this.workers.length + 1,
        });
      }
      this.#workerNumbers.set(key, this.workers.length);
    }
    return this.#workerNumbers.get(key);
  }

  #index() {
    const { kind, start, end, parent, flags, KIND, FLAG } = this;
    const ofKind = this.kindNames.map(() => []);
    let latest = this.live ? Date.now() / 1000 - this.started : this.duration;
    for (let id = 1; id < this.size; id++) {
      ofKind[kind[id]].push(id);
      latest = Math.max(latest, end[id] === Infinity ? start[id] : end[id]);
    }
    this.duration = latest;
    this.all = Object.fromEntries(this.kindNames.map((name, number) => [name, ofKind[number]]));

    this.sent = end.slice(); // when a call left the queue
    for (const worker of this.workers) worker.attempts = [];
    for (const id of this.all.attempt) {
      this.workers[this.worker[id] - 1]?.attempts.push(id);
      const call =
        kind[parent[id]] === KIND.call ? parent[id] : this.above(id, KIND.call, KIND.turn);
      this.sent[call] = Math.min(this.sent[call], start[id]);
    }
    for (const id of [...this.all.ballot, ...this.all.other]) {
      if (flags[id] & FLAG.disputed) flags[this.above(id, KIND.call)] |= FLAG.disputed;
    }
    // A validator's job stands for the check that it is a part of.
    for (const id of this.all.attempt) {
      if (kind[parent[id]] === KIND.other) flags[id] |= flags[parent[id]] & FLAG.disputed;
    }
    const rank = (worker) => `${+(worker.group === "validators")} ${worker.group} ${worker.name}`;
    this.crew = this.workers.toSorted((a, b) =>
      rank(a).localeCompare(rank(b), "en", { numeric: true }),
    );
  }
}
