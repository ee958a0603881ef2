// The chart and table of validation quality by round.

import { createElement, createSvgElement, formatCount, formatPercent, getElement } from "./dom.js";

const PLOT = { left: 38, right: 252, top: 8, bottom: 126 };
const MAX_TICK_COUNT = 8;

function createChart(rounds) {
  const getX = (index) => PLOT.left + ((index + 0.5) / rounds.length) * (PLOT.right - PLOT.left);
  const getY = (value) => PLOT.bottom + value * (PLOT.top - PLOT.bottom);
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((value) => [
    createSvgElement("line", { x1: PLOT.left, x2: PLOT.right, y1: getY(value), y2: getY(value) }),
    createSvgElement("text", { x: PLOT.left / 2 - 2, y: getY(value) + 4 }, formatPercent(value)),
  ]);
  const ticks = [...rounds.keys()]
    .filter((index) => index % Math.ceil(rounds.length / MAX_TICK_COUNT) === 0)
    .map((index) => createSvgElement("text", { x: getX(index), y: PLOT.bottom + 18 }, index + 1));
  const points = rounds.flatMap(({ average_precision }, index) =>
    average_precision === null ? [] : [[getX(index), getY(average_precision)]],
  );
  const markers = points.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 3.5 }));
  return [...grid, ...ticks, createSvgElement("polyline", { points: points.join(" ") }), ...markers];
}

function createRow({ object_count, rejected_count, average_precision }, index) {
  const cells = [index + 1, object_count, rejected_count, average_precision === null ? "–" : formatPercent(average_precision)];
  return createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));
}

function describeValidation(round) {
  if (!round?.validation_object_count) return "Validation starts at five complete images with boxes: one in five is held out from training.";
  const objects = formatCount(round.validation_object_count, "object");
  const images = formatCount(round.validation_image_count, "complete image");
  return `Average precision (AP) on ${objects} in ${images} held out from training. More complete images make it more reliable.`;
}

export function renderQuality(rounds) {
  getElement("chart").replaceChildren(...createChart(rounds));
  getElement("rounds").replaceChildren(...rounds.map(createRow).reverse());
  getElement("quality-note").textContent = describeValidation(rounds.at(-1));
}
