// The Label view: one image, its boxes, and the model's proposals for it.

import { sendRequest } from "./api.js";
import { clearError, formatCount, getElement, showError, showNotice } from "./dom.js";
import { BoxEditor } from "./editor.js";
import { ImageList } from "./image-list.js";
import { addListener, applyEdit, countObjects, fetchLabels, state, submitEdits } from "./store.js";

const ZOOM_STEP = 1.5;

function computeIou(first, second) {
  const measureOverlap = (axis) => Math.max(0, Math.min(first[axis + 2], second[axis + 2]) - Math.max(first[axis], second[axis]));
  const computeArea = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
  const intersection = measureOverlap(0) * measureOverlap(1);
  return intersection / (computeArea(first) + computeArea(second) - intersection);
}

export function createLabelView() {
  let index = null;
  let labels = null; // null while loading, and for an unreadable image
  let detections = [];
  let modelRound = state.status.model_round;
  const list = new ImageList(openImage);
  const editor = new BoxEditor(getElement("editor"), changeBoxes, render);

  function changeBoxes(change) {
    if (labels) submitEdits([{ index, ...change }]);
  }

  function getProposals() {
    if (!labels || labels.is_complete) return [];
    const isLabelled = ({ xyxy }) => labels.boxes.some((box) => computeIou(xyxy, box.xyxy) > state.status.max_distinct_iou);
    return detections.filter((detection) => !isLabelled(detection));
  }

  function getHint() {
    const { label, complete_count, rounds } = state.status;
    if (!labels) return "";
    if (labels.is_complete) return "Complete: everything outside the boxes counts as background.";
    if (getProposals().length) return "Click a dashed proposal to accept it. Complete makes the others background.";
    const instruction = `Drag a box around every ${label}, then press Complete.`;
    if (rounds.length) return instruction;
    return `${instruction} ${complete_count < 5 ? "Start with five to ten images." : "You can press Train now."}`;
  }

  function render() {
    const proposals = getProposals();
    editor.showBoxes(labels?.boxes ?? [], proposals);
    getElement("hint").textContent = getHint();
    getElement("accept-proposals").hidden = !proposals.length;
    getElement("accept-proposals").firstChild.textContent = `Accept ${formatCount(proposals.length, "proposal")}`;
    getElement("delete").disabled = !editor.selected;
    getElement("mark-empty").disabled = !labels || countObjects(labels.boxes) > 0;
    // An image without boxes needs the explicit "No objects": completing it by mistake teaches the model to miss.
    getElement("mark-complete").disabled = !labels || !(labels.is_complete || countObjects(labels.boxes));
    getElement("mark-complete").ariaPressed = Boolean(labels?.is_complete);
    getElement("mark-complete").firstChild.textContent = labels?.is_complete ? "✓ Complete" : "Complete";
  }

  async function loadLabels() {
    const requestedIndex = index;
    const loaded = await fetchLabels(index);
    if (requestedIndex !== index) return;
    if (!labels) editor.showImage(`api/images/${index}/jpeg`, loaded.size);
    labels = loaded;
    render();
  }

  async function loadDetections() {
    const requestedIndex = index;
    const loaded = modelRound ? await sendRequest(`images/${index}/detections`) : [];
    if (requestedIndex !== index) return;
    detections = loaded.filter(({ confidence }) => confidence >= state.status.min_confidence);
    render();
  }

  async function openImage(newIndex) {
    if (newIndex === undefined || newIndex === index) return;
    [index, labels, detections] = [newIndex, null, []];
    clearError();
    getElement("image-name").textContent = state.names[index];
    getElement("editor").querySelector("image").removeAttribute("href");
    list.highlightImage(index);
    render();
    await loadLabels();
    await loadDetections();
  }

  function toggleComplete() {
    const isComplete = !labels.is_complete;
    changeBoxes({ is_complete: isComplete });
    if (!isComplete) return;
    const nextIndex = list.findIncomplete(index);
    if (nextIndex === undefined) showNotice("Every listed image is complete.");
    openImage(nextIndex);
  }

  const clickHandlers = {
    previous: () => openImage(list.findNeighbor(index, -1)),
    next: () => openImage(list.findNeighbor(index, 1)),
    delete: () => changeBoxes({ remove: [editor.selected] }),
    "accept-proposals": () => changeBoxes({ add: getProposals().map(({ xyxy }) => ({ xyxy, kind: "object" })) }),
    "mark-complete": toggleComplete,
    "mark-empty": () => (labels.is_complete ? openImage(list.findIncomplete(index)) : toggleComplete()),
    "zoom-in": () => editor.zoomBy(ZOOM_STEP),
    "zoom-out": () => editor.zoomBy(1 / ZOOM_STEP),
    "zoom-fit": () => editor.fitImage(),
  };
  for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);

  // The header of a damaged file may be readable, so only its preview fails. The event does not bubble.
  const reportDamagedImage = () => {
    labels = null;
    render();
    showError(`${state.names[index]} is damaged, and cannot be labelled.`);
  };
  getElement("editor").addEventListener("error", ({ target }) => target.hasAttribute("href") && reportDamagedImage(), true);
  addListener("edit", (edit) => {
    if (labels && edit.index === index) labels = applyEdit(labels, edit);
    render();
  });
  addListener("reload", () => labels && loadLabels());
  addListener("status", () => {
    getElement("hint").textContent = getHint();
    if (modelRound === state.status.model_round) return;
    modelRound = state.status.model_round;
    if (labels) loadDetections();
  });

  return {
    show: (newIndex) => openImage(newIndex ?? index ?? list.findIncomplete(-1) ?? 0),
    revealEdit: (edit) => openImage(edit.index),
    shortcuts: {
      ArrowLeft: "previous",
      ArrowRight: "next",
      Delete: "delete",
      Backspace: "delete",
      Enter: "mark-complete",
      n: "mark-empty",
      a: "accept-proposals",
      "+": "zoom-in",
      "=": "zoom-in",
      "-": "zoom-out",
      0: "zoom-fit",
      "?": () => getElement("shortcuts").togglePopover(),
      Escape() {
        editor.clearSelection();
        getElement("shortcuts").hidePopover();
        render();
      },
    },
  };
}
