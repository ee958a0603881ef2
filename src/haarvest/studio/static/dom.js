// DOM construction. Strings become text nodes, so file names and labels are never parsed as HTML.

const MIN_CAPTIONED_WIDTH = 24; // screen pixels

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function createRectangle([x0, y0, x1, y1], className) {
  return createSvgElement("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, class: className });
}

/** Return the confidence as a caption above `xyxy`, if it fits. `pixelSize` is one screen pixel in SVG units. */
export function createCaption({ xyxy, confidence }, className, pixelSize) {
  if (xyxy[2] - xyxy[0] < MIN_CAPTIONED_WIDTH * pixelSize) return "";
  const attributes = { x: xyxy[0], y: Math.max(xyxy[1] - 5 * pixelSize, 13 * pixelSize), class: className };
  return createSvgElement("text", { ...attributes, "font-size": 13 * pixelSize }, formatPercent(confidence));
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

let isNoticeTransient = false;

/** Show an error about one action. `clearError` removes it, and leaves any other notice. */
export function showError(text) {
  showNotice(text, true);
  isNoticeTransient = true;
}

export const clearError = () => isNoticeTransient && showNotice("");

export function showNotice(text, isError = false) {
  isNoticeTransient = false;
  getElement("notice-text").textContent = text;
  getElement("notice").classList.toggle("error", isError);
  getElement("notice").hidden = !text;
}
