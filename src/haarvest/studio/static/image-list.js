// The filtered image list. Only the visible rows exist in the DOM, so its cost does not depend on the image count.

import { createElement, formatCount, getElement } from "./dom.js";
import { addListener, state } from "./store.js";

const ROW_HEIGHT = 56;
const THUMBNAIL_SIDE = 128;

function describeImage([objectCount, isComplete]) {
  const boxes = formatCount(objectCount, "box", "boxes");
  if (isComplete) return objectCount ? `✓ ${boxes}` : "✓ No objects";
  return objectCount ? `${boxes}, incomplete` : "Unlabelled";
}

export class ImageList {
  #viewport = getElement("image-list");
  #container = getElement("image-rows");
  #indices = [];
  #rows = new Map();
  #currentIndex = null;
  #onOpen;

  constructor(onOpen) {
    this.#onOpen = onOpen;
    this.#viewport.addEventListener("scroll", () => this.#render());
    new ResizeObserver(() => this.#render()).observe(this.#viewport);
    for (const id of ["search", "filter"]) getElement(id).addEventListener("input", () => this.#applyFilter());
    getElement("filter").addEventListener("change", (event) => event.target.blur());
    addListener("summaries", () => this.#applyFilter());
    this.#applyFilter();
  }

  /** Return the nearest listed image after (`step` = 1) or before (-1) image `index`. */
  findNeighbor(index, step) {
    return step > 0 ? this.#indices.find((other) => other > index) : this.#indices.findLast((other) => other < index);
  }

  /** Return the next listed image that is not complete, wrapping around. */
  findIncomplete(index) {
    const candidates = this.#indices.filter((other) => other !== index && !state.summaries[other][1]);
    return candidates.find((other) => other > index) ?? candidates[0];
  }

  highlightImage(index) {
    this.#currentIndex = index;
    const top = this.#indices.indexOf(index) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#viewport;
    if (top >= 0) this.#viewport.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * ROW_HEIGHT - clientHeight));
    this.#render();
  }

  #applyFilter() {
    const query = getElement("search").value.toLowerCase();
    const filter = getElement("filter").value;
    this.#indices = [...state.names.keys()].filter(
      (index) =>
        (filter === "all" || state.summaries[index][1] === (filter === "complete")) &&
        state.names[index].toLowerCase().includes(query),
    );
    this.#container.style.height = `${this.#indices.length * ROW_HEIGHT}px`;
    this.#render();
  }

  #createRow(index) {
    const name = state.names[index];
    const row = createElement(
      "div",
      { class: "image-row", title: name },
      createElement("img", { src: `api/images/${index}/jpeg?max_side=${THUMBNAIL_SIDE}`, alt: "", loading: "lazy" }),
      createElement("span", {}, createElement("bdi", {}, name.split("/").at(-1))),
      createElement("small"),
    );
    row.style.height = `${ROW_HEIGHT}px`;
    row.addEventListener("click", () => this.#onOpen(index));
    return this.#container.appendChild(row);
  }

  #render() {
    const first = Math.floor(this.#viewport.scrollTop / ROW_HEIGHT);
    const visible = this.#indices.slice(first, first + Math.ceil(this.#viewport.clientHeight / ROW_HEIGHT) + 1);
    for (const [index, row] of this.#rows) {
      if (visible.includes(index)) continue;
      row.querySelector("img").removeAttribute("src"); // Aborts its request.
      row.remove();
      this.#rows.delete(index);
    }
    visible.forEach((index, offset) => {
      const row = this.#rows.get(index) ?? this.#createRow(index);
      this.#rows.set(index, row);
      row.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      row.ariaCurrent = index === this.#currentIndex;
      row.classList.toggle("complete", state.summaries[index][1]);
      row.querySelector("small").textContent = describeImage(state.summaries[index]);
    });
  }
}
