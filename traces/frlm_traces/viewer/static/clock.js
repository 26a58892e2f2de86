// The one clock that drives every element: the time shown, its speed, and the stretch in view.

export const SPEEDS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 10000];
const FILM_S = 20; // a run plays in about this long, until a speed is chosen
const MIN_VIEW_S = 0.001;

export class Clock {
  playing = false;
  #film;
  #onChange;
  #time = null; // null: the end, which moves on in a live run
  #view = null; // null: the whole run

  constructor(film, onChange) {
    this.#film = film;
    this.#onChange = onChange;
    this.speed = film.live
      ? 1
      : (SPEEDS.find((speed) => film.duration / speed <= FILM_S) ?? SPEEDS.at(-1));
  }

  get time() {
    return this.#time ?? this.#film.duration;
  }

  get view() {
    return this.#view ?? [0, this.#film.duration];
  }

  /** Goes to a time, and brings it into view. */
  seek(time) {
    this.#time = time >= this.#film.duration ? null : Math.max(0, time);
    const [from, to] = this.view;
    if (this.time < from || this.time > to) this.#look(this.time - (to - from) / 2, to - from);
    this.#onChange();
  }

  /** Moves by a share of what is in view. */
  step(share) {
    this.seek(this.time + share * (this.view[1] - this.view[0]));
  }

  toggle() {
    this.playing = !this.playing;
    this.seek(this.playing && this.#time === null ? 0 : this.time);
  }

  advance(seconds) {
    this.seek(this.time + seconds * this.speed);
    if (this.#time === null) this.playing = false;
  }

  shiftSpeed(steps) {
    this.speed = SPEEDS[SPEEDS.indexOf(this.speed) + steps] ?? this.speed;
    this.#onChange();
  }

  zoom(factor, about = this.time) {
    const [from, to] = this.view;
    const length = Math.max(MIN_VIEW_S, (to - from) * factor);
    this.#look(about - ((about - from) * length) / (to - from), length);
  }

  pan(share) {
    const [from, to] = this.view;
    this.#look(from + share * (to - from), to - from);
  }

  #look(from, length) {
    const { duration } = this.#film;
    from = Math.max(0, Math.min(from, duration - length));
    this.#view = length < duration ? [from, from + length] : null;
    this.#onChange();
  }
}
