// The chart and table of validation quality by round.

import { sendRequest } from "./api.js";
import { createElement, createSvgElement, formatCount, formatPercent, getElement } from "./dom.js";
import { addSingleClickListener } from "./exposure.js";
import { refreshStatus } from "./store.js";

const PLOT = { left: 38, right: 252, top: 8, bottom: 126 };
const MAX_TICK_COUNT = 8;
const Z_SCORE = 1.96;

/** Return Wilson's 95% interval, which treats average precision as a proportion of the objects. */
function computeInterval({ average_precision: value, validation_object_count: count }) {
  const radius = Z_SCORE * Math.sqrt(count * value * (1 - value) + Z_SCORE ** 2 / 4);
  return [-radius, radius].map((offset) => (count * value + Z_SCORE ** 2 / 2 + offset) / (count + Z_SCORE ** 2));
}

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
  const measured = [...rounds.entries()].filter(([, round]) => round.average_precision !== null);
  const points = measured.map(([index, round]) => [getX(index), getY(round.average_precision)]);
  const intervals = measured.map(([index, round]) => createSvgElement("path", { d: `M${getX(index)} ${computeInterval(round).map(getY).join("V")}` }));
  const markers = points.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 3.5 }));
  return [...grid, ...ticks, ...intervals, createSvgElement("polyline", { points: points.join(" ") }), ...markers];
}

function createModelCell(number, { model_round, restorable_rounds }) {
  if (number === model_round) return "Current";
  if (!restorable_rounds.includes(number)) return "";
  const button = createElement("button", { title: `Use the model of round ${number}` }, "Restore");
  addSingleClickListener(button, () => sendRequest(`model?round_number=${number}`, "PUT").then(refreshStatus));
  return button;
}

function createRow({ object_count, inferred_count, rejected_count, average_precision }, number, status) {
  const precision = average_precision === null ? "–" : formatPercent(average_precision);
  const cells = [number, object_count, inferred_count, rejected_count, precision, createModelCell(number, status)];
  return createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));
}

function describeValidation(round) {
  if (!round?.validation_object_count) return "Validation starts when the complete images have about 20 boxes: one image in five is then held out from training.";
  const objects = formatCount(round.validation_object_count, "object");
  const images = formatCount(round.validation_image_count, "complete image");
  return `Average precision (AP) on ${objects} in ${images} held out from training. The bars are 95% intervals; more complete images shorten them.`;
}

let renderedKey = null;

export function renderQuality(status) {
  const { rounds, model_round, restorable_rounds } = status;
  // Replacing a button while it is pressed would lose the click.
  const key = `${rounds.length} ${model_round} ${restorable_rounds}`;
  if (key === renderedKey) return;
  renderedKey = key;
  getElement("chart").replaceChildren(...createChart(rounds));
  getElement("rounds").replaceChildren(...rounds.map((round, index) => createRow(round, index + 1, status)).reverse());
  getElement("quality-note").textContent = describeValidation(rounds.at(-1));
}
