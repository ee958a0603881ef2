// The box editor: an SVG whose units are image pixels, with zoom, pan, and gestures that draw, move and resize.

import { createCaption, createRectangle, createSvgElement } from "./dom.js";
import { isSameBox } from "./store.js";

const MIN_DRAG_DISTANCE = 4; // screen pixels
const HANDLE_RADIUS = 4.5;
const MAX_ZOOM = 40;
// The indices into xyxy that each handle changes.
const HANDLES = { nw: [0, 1], n: [1], ne: [2, 1], e: [2], se: [2, 3], s: [3], sw: [0, 3], w: [0] };

const clampValue = (value, low, high) => Math.min(Math.max(value, low), high);
const computeArea = ({ xyxy: [x0, y0, x1, y1] }) => (x1 - x0) * (y1 - y0);

export class BoxEditor {
  selected = null;
  #svg;
  #onChange;
  #size = [1, 1];
  #boxes = [];
  #proposals = [];
  #center = [0, 0];
  #zoom = 1;
  #pixelSize = 1; // image pixels per screen pixel
  #gesture = null;
  #targets = new WeakMap();

  /** `onChange({add, remove})` receives each finished gesture; `onSelect()` follows each change of selection. */
  constructor(svg, onChange, onSelect) {
    this.#svg = svg;
    this.#onChange = onChange;
    svg.addEventListener("pointerdown", (event) => {
      this.#startGesture(event);
      onSelect();
    });
    svg.addEventListener("pointermove", (event) => this.#updateGesture(event));
    svg.addEventListener("pointerup", () => this.#finishGesture());
    svg.addEventListener("pointercancel", () => this.clearSelection());
    svg.addEventListener("contextmenu", (event) => event.preventDefault());
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 500), this.#getPoint(event));
    });
    new ResizeObserver(() => this.#render()).observe(svg);
  }

  /** Return a promise of whether the image loads. */
  showImage(url, [width, height]) {
    const image = createSvgElement("image", { href: url, width, height, preserveAspectRatio: "none" });
    this.#svg.querySelector("image").replaceWith(image);
    this.#size = [width, height];
    this.selected = this.#gesture = null;
    this.fitImage();
    return new Promise((resolve) => {
      image.addEventListener("load", () => resolve(true));
      image.addEventListener("error", () => resolve(false));
    });
  }

  showBoxes(boxes, proposals) {
    this.#boxes = boxes;
    this.#proposals = proposals;
    this.selected = boxes.find((box) => this.selected && isSameBox(box, this.selected)) ?? null;
    this.#render();
  }

  clearSelection() {
    this.selected = this.#gesture = null;
    this.#render();
  }

  fitImage() {
    this.#zoom = 1;
    this.#center = this.#size.map((side) => side / 2);
    this.#render();
  }

  /** Multiply the zoom by `factor`, keeping the image point `anchor` fixed on the screen. */
  zoomBy(factor, anchor = this.#center) {
    const zoom = clampValue(this.#zoom * factor, 1, MAX_ZOOM);
    if (zoom === 1) return this.fitImage();
    this.#center = anchor.map((value, axis) => value + ((this.#center[axis] - value) * this.#zoom) / zoom);
    this.#zoom = zoom;
    this.#render();
  }

  #getPoint(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
    return [x, y];
  }

  #startGesture(event) {
    this.#svg.setPointerCapture(event.pointerId);
    const start = this.#getPoint(event);
    if (event.button !== 0) {
      this.#gesture = { start, isPan: true };
      return;
    }
    const target = (!event.altKey && !event.shiftKey && this.#targets.get(event.target)) || {};
    const kind = target.box?.kind ?? (event.shiftKey ? "ignored" : "object");
    this.#gesture = { start, kind, ...target };
    this.selected = target.box ?? null;
    this.#render();
  }

  #updateGesture(event) {
    const gesture = this.#gesture;
    if (!gesture) return;
    const offset = this.#getPoint(event).map((value, axis) => value - gesture.start[axis]);
    if (gesture.isPan) {
      this.#center = this.#center.map((value, axis) => clampValue(value - offset[axis], 0, this.#size[axis]));
    } else if (gesture.xyxy || Math.hypot(...offset) >= MIN_DRAG_DISTANCE * this.#pixelSize) {
      gesture.xyxy = this.#computeDraggedBox(gesture, offset);
    }
    this.#render();
  }

  #computeDraggedBox({ start, box, handle }, offset) {
    const xyxy = box?.xyxy ?? [...start, ...start];
    const sides = handle ?? (box ? [0, 1, 2, 3] : HANDLES.se);
    if (box && !handle) offset = offset.map((value, axis) => clampValue(value, -xyxy[axis], this.#size[axis] - xyxy[axis + 2]));
    const [x0, y0, x1, y1] = xyxy
      .map((value, side) => clampValue(value + (sides.includes(side) ? offset[side % 2] : 0), 0, this.#size[side % 2]))
      .map((value) => Math.round(100 * value) / 100);
    return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  }

  #finishGesture() {
    const { box, proposal, kind, xyxy: dragged } = this.#gesture ?? {};
    this.#gesture = null;
    const xyxy = dragged ?? proposal?.xyxy;
    if (xyxy && Math.min(xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]) >= Math.max(1, 2 * this.#pixelSize)) {
      this.selected = { ...box, xyxy, kind };
      this.#onChange({ add: [this.selected], remove: box ? [box] : [] });
    }
    this.#render();
  }

  #createTarget(xyxy, className, target) {
    const rectangle = createRectangle(xyxy, className);
    this.#targets.set(rectangle, target);
    return rectangle;
  }

  #createHandles(box) {
    const [x0, y0, x1, y1] = box.xyxy;
    const radius = HANDLE_RADIUS * this.#pixelSize;
    const isSmall = Math.min(x1 - x0, y1 - y0) < 8 * radius;
    const handles = Object.entries(HANDLES).filter(([, sides]) => !isSmall || sides.length === 2);
    return handles.map(([direction, handle]) => {
      const point = [(x0 + x1) / 2, (y0 + y1) / 2];
      for (const side of handle) point[side % 2] = box.xyxy[side];
      const [x, y] = point;
      const element = this.#createTarget([x - radius, y - radius, x + radius, y + radius], "handle", { box, handle });
      element.style.cursor = `${direction}-resize`;
      return element;
    });
  }

  #render() {
    const { width, height } = this.#svg.getBoundingClientRect();
    if (!width || !height) return;
    const pixelSize = (1.05 * Math.max(this.#size[0] / width, this.#size[1] / height)) / this.#zoom;
    const [x, y] = this.#center;
    this.#pixelSize = pixelSize;
    this.#svg.setAttribute("viewBox", [x - (width * pixelSize) / 2, y - (height * pixelSize) / 2, width * pixelSize, height * pixelSize].join(" "));

    const gesture = this.#gesture?.xyxy ? this.#gesture : null;
    // Smaller boxes lie on top, so that every box can be selected.
    const elements = [...this.#boxes, ...this.#proposals]
      .filter((box) => !(gesture?.box && isSameBox(box, gesture.box)))
      .sort((first, second) => computeArea(second) - computeArea(first))
      .flatMap((box) =>
        box.kind
          ? this.#createTarget(box.xyxy, box === this.selected ? `${box.kind} selected` : box.kind, { box })
          : [this.#createTarget(box.xyxy, "proposal", { proposal: box }), createCaption(box, "proposal", pixelSize)],
      );
    if (gesture) elements.push(createRectangle(gesture.xyxy, `${gesture.kind} selected`));
    else if (this.selected) elements.push(...this.#createHandles(this.selected));
    this.#svg.querySelector("g").replaceChildren(...elements);
  }
}
