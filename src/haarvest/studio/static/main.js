// Start-up, routing between the views, keyboard dispatch and status polling.

import { sendRequest } from "./api.js";
import { clearError, getElement, showError } from "./dom.js";
import { initializeHeader } from "./header.js";
import { createLabelView } from "./label-view.js";
import { isEditsFile, saveEditsFile } from "./recovery.js";
import { createReviewView } from "./review-view.js";
import { createTryView } from "./try-view.js";
import { hasUnsavedEdits, redoEdits, refreshStatus, saveEdits, state, undoEdits } from "./store.js";

const POLL_INTERVAL = 1000; // milliseconds
const TRAINING_POLL_INTERVAL = 250;

addEventListener("error", (event) => event.error && showError(event.error.message));
addEventListener("unhandledrejection", (event) => showError(event.reason.message));
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
// A file dropped outside the Try view must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
function handleDrop(event) {
  const [file] = event.dataTransfer.files;
  if (isEditsFile(file)) {
    event.preventDefault();
    event.stopPropagation();
    saveEditsFile(file);
  } else if (getElement("try-view").hidden) showError("To run the model on a photo, drop it on the Try view.");
}
addEventListener("drop", handleDrop, true);

state.names = await sendRequest("images");
await refreshStatus();
initializeHeader();

const views = { label: createLabelView(), review: createReviewView(openImage), try: createTryView() };
const getViewName = () => Object.keys(views).find((name) => location.hash === `#${name}`) ?? "label";

function openImage(index) {
  history.pushState(null, "", "#label");
  showView(index);
}

function showView(imageIndex) {
  for (const name of Object.keys(views)) {
    getElement(`${name}-view`).hidden = name !== getViewName();
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === getViewName();
  }
  views[getViewName()].show(imageIndex);
}

/** Run `undoEdits` or `redoEdits`, and show what it changed. */
function revertEdits(revert) {
  const { revealEdit } = views[getViewName()];
  const edit = revealEdit && revert();
  if (edit) revealEdit(edit);
}

const GLOBAL_SHORTCUTS = {
  t: "train",
  "Ctrl+z": () => revertEdits(undoEdits),
  "Ctrl+Shift+z": () => revertEdits(redoEdits),
  "Ctrl+y": () => revertEdits(redoEdits),
};

function describeKey({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const isLetter = /^[a-z]$/i.test(key);
  const modifiers = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && isLetter && "Shift"];
  return [...modifiers.filter(Boolean), isLetter ? key.toLowerCase() : key].join("+");
}

// A shortcut is a function, or the id of the button that it presses.
addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=search], select") || (event.key === "Enter" && event.target.matches("a, button"))) return;
  const shortcut = { ...GLOBAL_SHORTCUTS, ...views[getViewName()].shortcuts }[describeKey(event)];
  if (!shortcut) return;
  event.preventDefault();
  if (typeof shortcut === "function") shortcut();
  else if (!getElement(shortcut).hidden && (!event.repeat || event.key.startsWith("Arrow"))) getElement(shortcut).click();
});
// A clicked control gives up the focus, so that Enter stays a shortcut.
addEventListener("click", (event) => event.detail && event.target.closest("a, button")?.blur(), true);
addEventListener("hashchange", () => showView());
for (const button of document.querySelectorAll(".undo")) button.addEventListener("click", () => revertEdits(undoEdits));
showView();

let connectionError = null;
while (true) {
  await new Promise((resolve) => setTimeout(resolve, state.status.progress ? TRAINING_POLL_INTERVAL : POLL_INTERVAL));
  try {
    if (state.saveError) await saveEdits();
    await refreshStatus();
    if (connectionError) clearError();
    connectionError = null;
  } catch (error) {
    const message = state.saveError ? "" : error.message; // The save banner gives the reason.
    if (message !== connectionError?.message) showError(message);
    connectionError = { message };
  }
}
