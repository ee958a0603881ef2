// Unsaved edits as a file, for a tab that cannot reach a server any more.

import { sendRequest } from "./api.js";
import { createElement, formatCount, showNotice } from "./dom.js";
import { getUnsavedEdits, refreshStatus, state } from "./store.js";

const SUFFIX = ".haarvest-edits";

export const isEditsFile = (file) => Boolean(file?.name.includes(SUFFIX));

export function downloadUnsavedEdits() {
  const content = JSON.stringify({ label: state.status.label, edits: getUnsavedEdits() });
  createElement("a", { href: URL.createObjectURL(new Blob([content])), download: `unsaved${SUFFIX}` }).click();
}

export async function saveEditsFile(file) {
  const { label, edits } = JSON.parse(await file.text());
  if (label !== state.status.label) throw new Error(`${file.name} is for the class ${label}, not ${state.status.label}.`);
  await sendRequest("edits", "POST", edits);
  await refreshStatus();
  showNotice(`Saved ${formatCount(edits.length, "edit")} from ${file.name}.`);
}
