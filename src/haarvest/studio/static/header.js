// The header and the banners: totals, save state and training progress.

import { sendRequest } from "./api.js";
import { formatCount, getElement, showNotice } from "./dom.js";
import { addListener, canUndo, hasUnsavedEdits, refreshStatus, saveEdits, state } from "./store.js";

let wasTraining = false;

function renderSaveState() {
  const element = getElement("save-state");
  element.textContent = state.saveError ? "Not saved" : hasUnsavedEdits() ? "Saving…" : "Saved";
  element.title = state.status.labels_path;
  element.classList.toggle("error", Boolean(state.saveError));
  getElement("save-error").hidden = !state.saveError;
  getElement("save-error-text").textContent = `Your latest changes are not saved; keep this tab open. ${state.saveError}`;
  for (const button of document.querySelectorAll(".undo")) button.disabled = !canUndo();
}

function renderStatus() {
  const { label, image_count, complete_count, object_count, progress, error, warnings } = state.status;
  document.title = `${label} · haarvest studio`;
  getElement("totals").textContent =
    `${label} · ${formatCount(object_count, "box", "boxes")} · ${complete_count.toLocaleString("en")} of ${formatCount(image_count, "image")} complete`;
  getElement("train").hidden = Boolean(progress);
  getElement("training").hidden = getElement("cancel").hidden = !progress;
  if (progress) {
    const remaining = progress.remaining_seconds === null ? "" : `, ${Math.ceil(progress.remaining_seconds)} s left`;
    getElement("training-phase").textContent = progress.phase[0].toUpperCase() + progress.phase.slice(1) + remaining;
    getElement("training-progress").value = progress.fraction;
  } else if (wasTraining && (error || warnings.length)) {
    showNotice(error ? `Training failed: ${error}` : warnings.join("\n"), Boolean(error));
  }
  wasTraining = Boolean(progress);
}

async function startTraining() {
  showNotice("");
  await saveEdits();
  if (state.saveError) return;
  await sendRequest("training", "POST");
  wasTraining = true;
  await refreshStatus();
}

export function initializeHeader() {
  getElement("train").addEventListener("click", startTraining);
  // Cancel replaces Train, so it ignores the second click of a double click.
  getElement("cancel").addEventListener("click", (event) => event.detail < 2 && sendRequest("training", "DELETE"));
  getElement("retry").addEventListener("click", saveEdits);
  getElement("dismiss").addEventListener("click", () => showNotice(""));
  addListener("save", renderSaveState);
  addListener("status", renderStatus);
  renderSaveState();
  renderStatus();
}
