// The state that the views share, the queue of unsaved edits, and the undo history.
//
// An edit is {index, name, frame, add, remove, is_complete}. It adds and removes boxes by value, so it can be repeated
// safely, and edits from several tabs merge. No edit leaves the queue until the server has saved it.

import { sendRequest } from "./api.js";

export const state = {
  status: null,
  names: [],
  summaries: [], // [object count, is complete] per image
  saveError: null,
};

/** Events: "status", "summaries", "save" (the queue's state), "saved", "reload" (labels changed elsewhere), and "edit" with the edit. */
const events = new EventTarget();
export const addListener = (type, listener) => events.addEventListener(type, (event) => listener(event.detail));
const emitEvent = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));

const editLog = []; // every edit of this tab, in order
const unsavedBatches = [];
const undoStack = [];
const redoStack = [];
let activeSave = null;
let revision = null;

export const hasUnsavedEdits = () => unsavedBatches.length > 0;
export const getUnsavedEdits = () => unsavedBatches.flat();
export const canUndo = () => undoStack.length > 0;
export const hasSameCorners = (first, second) => `${first.xyxy}` === `${second.xyxy}`;
export const isSameBox = (first, second) => first.kind === second.kind && hasSameCorners(first, second);
export const getFrame = ({ size, orientation }) => ({ size, orientation });
export const formatFrame = ({ size, orientation }) => `${size},${orientation}`;
export const countObjects = (boxes) => boxes.filter((box) => box.kind === "object").length;

export function applyEdit(labels, { add, remove, is_complete }) {
  const kept = labels.boxes.filter((box) => !remove.some((other) => isSameBox(box, other)) && !add.some((other) => hasSameCorners(box, other)));
  return { ...labels, boxes: [...kept, ...add], is_complete: is_complete ?? labels.is_complete };
}

/** Return the labels of an image, including the edits that the response may have missed. */
export async function fetchLabels(index) {
  const firstUnsaved = editLog.length - getUnsavedEdits().length;
  const labels = await sendRequest(`images/${index}/labels`);
  const isApplicable = (edit) => edit.index === index && formatFrame(edit.frame) === formatFrame(labels);
  return editLog.slice(firstUnsaved).filter(isApplicable).reduce(applyEdit, labels);
}

export async function refreshStatus() {
  state.status = await sendRequest("status");
  emitEvent("status");
  if (state.status.revision !== revision && !hasUnsavedEdits()) {
    revision = state.status.revision;
    state.summaries = await sendRequest("summaries");
    emitEvent("summaries");
    emitEvent("reload");
  }
}

async function sendUnsavedBatches() {
  while (hasUnsavedEdits()) {
    const batchCount = unsavedBatches.length;
    try {
      const result = await sendRequest("edits", "POST", getUnsavedEdits());
      // A gap in the revisions means that another tab saved too; `refreshStatus` then reloads.
      if (result.revision === revision + 1) revision = result.revision;
      Object.assign(state.summaries, result.summaries);
      state.saveError = null;
    } catch (error) {
      state.saveError = error.message;
      return;
    }
    unsavedBatches.splice(0, batchCount);
    emitEvent("summaries");
    if (!hasUnsavedEdits()) emitEvent("saved");
  }
}

/** Send the queued edits in order. After a failure they stay queued, and `state.saveError` has the reason. */
export function saveEdits() {
  activeSave ??= sendUnsavedBatches().finally(() => {
    activeSave = null;
    emitEvent("save");
  });
  emitEvent("save");
  return activeSave;
}

function queueEdits(edits) {
  editLog.push(...edits);
  unsavedBatches.push(edits);
  for (const edit of edits) emitEvent("edit", edit);
  saveEdits();
}

/** Apply `edits` as one undo step. Each needs `index` and `frame`. Set `is_complete` only where it changes. */
export function submitEdits(edits) {
  const batch = edits.map((edit) => ({ name: state.names[edit.index], add: [], remove: [], is_complete: null, ...edit }));
  undoStack.push(batch);
  redoStack.length = 0;
  queueEdits(batch);
}

function invertEdit({ add, remove, is_complete, ...image }) {
  return { ...image, add: remove, remove: add, is_complete: is_complete === null ? null : !is_complete };
}

function revertBatch(source, target) {
  const inverse = source.pop()?.map(invertEdit).reverse();
  if (inverse) {
    target.push(inverse);
    // A deleted box that returns replaces the version that another tab may have moved in the meantime.
    queueEdits(inverse.map((edit) => (source === undoStack && !edit.remove.length ? { ...edit, remove: edit.add } : edit)));
  }
  return inverse?.at(-1);
}

/** Both return the edit that the view should reveal, if there is one. */
export const undoEdits = () => revertBatch(undoStack, redoStack);
export const redoEdits = () => revertBatch(redoStack, undoStack);
