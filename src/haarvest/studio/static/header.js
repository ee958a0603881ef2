// The header and the banners: totals, save state and training progress.

import { sendRequest } from "./api.js";
import { clearError, formatCount, getElement, showNotice } from "./dom.js";
import { addSingleClickListener } from "./exposure.js";
import { downloadUnsavedEdits } from "./recovery.js";
import { addListener, canUndo, hasUnsavedEdits, refreshStatus, saveEdits, state } from "./store.js";

let shownOutcome = "";
let shownProblems = "";

/** Return how the latest round ended, unless it simply succeeded. The server keeps this, so a reload shows it too. */
function describeOutcome({ progress, error, warnings, is_cancelled, model_round }) {
  const kept = model_round ? `The model of round ${model_round} is kept.` : "There is no model yet.";
  if (is_cancelled) return `Training was cancelled. ${kept}`;
  if (progress) return "";
  return error ? `Training failed: ${error}\n${kept}` : warnings.join("\n");
}

function renderSaveState() {
  const element = getElement("save-state");
  element.textContent = state.saveError ? "Not saved" : hasUnsavedEdits() ? "Saving…" : "Saved";
  element.title = state.status.labels_path;
  element.classList.toggle("error", Boolean(state.saveError));
  if (state.saveError && getElement("save-error").hidden) clearError(); // This banner gives the reason instead.
  getElement("save-error").hidden = !state.saveError;
  getElement("save-error-text").textContent = `Your latest changes are not saved yet. This tab retries each second, also after a restart of the studio.\nReason: ${state.saveError}`;
  for (const button of document.querySelectorAll(".undo")) button.disabled = !canUndo();
}

function renderStatus() {
  const { label, image_count, complete_count, object_count, progress, error, problems } = state.status;
  document.title = `${label} · haarvest studio`;
  getElement("totals").textContent =
    `${label} · ${formatCount(object_count, "box", "boxes")} · ${complete_count.toLocaleString("en")} of ${formatCount(image_count, "image")} complete`;
  getElement("train").hidden = Boolean(progress);
  getElement("training").hidden = getElement("cancel").hidden = !progress;
  if (progress) {
    const remaining = progress.remaining_seconds === null ? "" : `, ${Math.ceil(progress.remaining_seconds)} s left`;
    getElement("training-phase").textContent = progress.phase[0].toUpperCase() + progress.phase.slice(1) + remaining;
    getElement("training-progress").value = progress.fraction;
  }
  const outcome = describeOutcome(state.status);
  const news = [outcome !== shownOutcome && outcome, problems !== shownProblems && problems].filter(Boolean);
  if (news.length) showNotice(news.join("\n"), Boolean(error));
  else if (shownOutcome && !outcome) showNotice("");
  [shownOutcome, shownProblems] = [outcome, problems];
}

async function cancelTraining() {
  await sendRequest(`training?previous_round=${state.status.model_round}`, "DELETE");
  await refreshStatus();
}

async function startTraining() {
  showNotice("");
  await saveEdits();
  if (state.saveError) return;
  await sendRequest("training", "POST");
  shownOutcome = "";
  await refreshStatus();
}

export function initializeHeader() {
  // Train and Cancel replace each other.
  addSingleClickListener(getElement("train"), startTraining);
  addSingleClickListener(getElement("cancel"), cancelTraining);
  getElement("download-edits").addEventListener("click", downloadUnsavedEdits);
  getElement("retry").addEventListener("click", saveEdits);
  getElement("dismiss").addEventListener("click", () => showNotice(""));
  addListener("save", renderSaveState);
  addListener("status", renderStatus);
  renderSaveState();
  renderStatus();
}
