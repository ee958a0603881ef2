// Guards against labelling something that the user has not seen.

// It also covers the second half of a double click, and of a key that is pressed twice.
const MIN_EXPOSURE_TIME = 500; // milliseconds

/** Times how long something has been on screen. `onSeen` is called when that reaches `MIN_EXPOSURE_TIME`. */
export class Exposure {
  isSeen = false;
  #onSeen;
  #frameRequest;
  #timer;

  constructor(onSeen) {
    this.#onSeen = onSeen;
  }

  /** Count from the next painted frame, which a hidden tab does not have. */
  restart() {
    this.reset();
    this.#frameRequest = requestAnimationFrame(() => (this.#timer = setTimeout(() => this.markSeen(), MIN_EXPOSURE_TIME)));
  }

  reset() {
    cancelAnimationFrame(this.#frameRequest);
    clearTimeout(this.#timer);
    this.isSeen = false;
  }

  markSeen() {
    this.reset();
    this.isSeen = true;
    this.#onSeen();
  }
}

/** Call `listener` for a click, but not for the second click of a double click. */
export function addSingleClickListener(element, listener) {
  element.addEventListener("click", (event) => event.detail < 2 && listener(event));
}
