// The Label view: one image, its boxes, and the model's proposals for it.

import { sendRequest } from "./api.js";
import { clearError, formatCount, getElement, showError, showNotice } from "./dom.js";
import { BoxEditor } from "./editor.js";
import { addSingleClickListener, Exposure } from "./exposure.js";
import { ImageList } from "./image-list.js";
import { addListener, applyEdit, countObjects, fetchLabels, formatFrame, getFrame, state, submitEdits } from "./store.js";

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
  let isImageLoaded = false;
  let loadCount = 0; // Identifies the latest image request.
  let labelRequestCount = 0;
  let detections = [];
  let modelRound = state.status.model_round;
  const list = new ImageList(openImage);
  const editor = new BoxEditor(getElement("editor"), finishGesture, render);
  const imageExposure = new Exposure(render);
  const proposalExposure = new Exposure(render);

  function changeBoxes(change) {
    if (isImageLoaded) submitEdits([{ index, frame: getFrame(labels), ...change }]);
  }

  function finishGesture(change) {
    const isProposal = detections.some(({ xyxy }) => xyxy === change.add[0].xyxy);
    if (!isImageLoaded || (isProposal && !proposalExposure.isSeen)) return;
    changeBoxes(change);
    imageExposure.markSeen(); // Placing a box requires looking at the image.
  }

  function getProposals() {
    if (!isImageLoaded || labels.is_complete) return [];
    const isLabelled = ({ xyxy }) => labels.boxes.some((box) => computeIou(xyxy, box.xyxy) > state.status.max_distinct_iou);
    return detections.filter((detection) => !isLabelled(detection));
  }

  function getHint() {
    const { label, complete_count, rounds } = state.status;
    if (!isImageLoaded) return "";
    if (labels.is_complete) return "Complete: everything outside the boxes counts as background.";
    if (getProposals().length) return "Click a dashed proposal to accept it. Complete makes the others background.";
    const instruction = `Drag a box around every ${label}, then press Complete.`;
    if (rounds.length) return instruction;
    return `${instruction} ${complete_count < 5 ? "Start with five to ten images." : "You can press Train now."}`;
  }

  function render() {
    const proposals = getProposals();
    editor.showBoxes(isImageLoaded ? labels.boxes : [], proposals);
    getElement("hint").textContent = getHint();
    getElement("accept-proposals").hidden = !proposals.length;
    getElement("accept-proposals").firstChild.textContent = `Accept ${formatCount(proposals.length, "proposal")}`;
    getElement("editor").ariaBusy = !isImageLoaded;
    getElement("accept-proposals").disabled = !proposalExposure.isSeen;
    getElement("delete").disabled = !editor.selected;
    getElement("mark-empty").disabled = !imageExposure.isSeen || countObjects(labels.boxes) > 0;
    // An image without boxes needs the explicit "No objects": an accidental completion would turn its objects into negatives.
    getElement("mark-complete").disabled = !imageExposure.isSeen || !(labels.is_complete || countObjects(labels.boxes));
    getElement("mark-complete").ariaPressed = Boolean(labels?.is_complete);
    getElement("mark-complete").firstChild.textContent = labels?.is_complete ? "✓ Complete" : "Complete";
  }

  function clearImage() {
    [labels, detections, isImageLoaded] = [null, [], false];
    loadCount++;
    imageExposure.reset();
    getElement("editor").querySelector("image").removeAttribute("href");
    render();
  }

  async function loadImage() {
    const loadNumber = loadCount;
    // The frame in the URL bypasses the cached preview of a file that has been rotated.
    const isLoaded = await editor.showImage(`api/images/${index}/jpeg?frame=${formatFrame(labels)}`, labels.size);
    if (loadNumber !== loadCount) return;
    if (!isLoaded) {
      // The header of a damaged file may be readable, so only its preview fails.
      clearImage();
      return showError(`${state.names[index]} is damaged or missing, and cannot be labelled.`);
    }
    isImageLoaded = true;
    imageExposure.restart();
    render();
    await loadDetections();
  }

  async function loadLabels() {
    const requestNumber = ++labelRequestCount;
    const loaded = await fetchLabels(index);
    if (requestNumber !== labelRequestCount) return;
    const isNewFrame = !labels || formatFrame(labels) !== formatFrame(loaded);
    if (isNewFrame) clearImage();
    labels = loaded;
    render();
    if (isNewFrame) await loadImage();
  }

  /** Adopt the server's merge with the edits of other tabs. After a failure, the labels on screen stay. */
  const refreshLabels = () => labels && loadLabels().catch(() => {});

  async function loadDetections() {
    const loadNumber = loadCount;
    const loaded = modelRound ? await sendRequest(`images/${index}/detections`) : [];
    if (loadNumber !== loadCount) return;
    detections = loaded.filter(({ confidence }) => confidence >= state.status.min_confidence);
    proposalExposure.restart();
    render();
  }

  async function openImage(newIndex) {
    if (newIndex === undefined || (newIndex === index && labels)) return;
    index = newIndex;
    clearError();
    getElement("image-name").textContent = state.names[index];
    list.highlightImage(index);
    clearImage();
    await loadLabels();
  }

  function toggleComplete() {
    const isComplete = !labels.is_complete;
    imageExposure.restart(); // The image stays on screen if it is reopened, or is the last one.
    changeBoxes({ is_complete: isComplete });
    if (!isComplete) return;
    const nextIndex = list.findIncomplete(index);
    if (nextIndex === undefined) showNotice("Every listed image is complete.");
    openImage(nextIndex);
  }

  const clickHandlers = {
    previous: () => openImage(list.findNeighbor(index, -1)),
    next: () => openImage(list.findNeighbor(index, 1)),
    "zoom-in": () => editor.zoomBy(ZOOM_STEP),
    "zoom-out": () => editor.zoomBy(1 / ZOOM_STEP),
    "zoom-fit": () => editor.fitImage(),
  };
  for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);
  const labellingHandlers = {
    delete: () => changeBoxes({ remove: [editor.selected] }),
    "accept-proposals": () => changeBoxes({ add: getProposals().map(({ xyxy }) => ({ xyxy, kind: "object" })) }),
    "mark-complete": toggleComplete,
    "mark-empty": () => (labels.is_complete ? openImage(list.findIncomplete(index)) : toggleComplete()),
  };
  for (const [id, handler] of Object.entries(labellingHandlers)) addSingleClickListener(getElement(id), handler);

  addListener("edit", (edit) => {
    if (labels && edit.index === index && formatFrame(edit.frame) === formatFrame(labels)) labels = applyEdit(labels, edit);
    render();
  });
  for (const type of ["reload", "saved"]) addListener(type, refreshLabels);
  addListener("status", () => {
    getElement("hint").textContent = getHint();
    if (modelRound === state.status.model_round) return;
    modelRound = state.status.model_round;
    if (isImageLoaded) loadDetections();
  });

  return {
    show(newIndex) {
      if (isImageLoaded) for (const exposure of [imageExposure, proposalExposure]) exposure.restart();
      render();
      return openImage(newIndex ?? index ?? list.findIncomplete(-1) ?? 0);
    },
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
