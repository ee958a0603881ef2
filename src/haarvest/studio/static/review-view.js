// The Review view: a page of proposals, each of which one key turns into a box of some kind.

import { sendRequest } from "./api.js";
import { createElement, createRectangle, createSvgElement, formatPercent, getElement } from "./dom.js";
import { renderQuality } from "./quality.js";
import { addListener, isSameBox, saveEdits, state, submitEdits } from "./store.js";

const COLUMN_COUNT = 6;
const IDLE_TIME = 3000; // milliseconds
const CROP_SIDE = 320;
const CROP_EXTENT = 1.9; // The side of a crop, relative to the longer side of its box.
const CAPTIONS = { object: "✓ Accepted", rejected: "✕ Rejected", ignored: "? Unsure" };

function createCrop({ index, xyxy }) {
  const [x0, y0, x1, y1] = xyxy;
  const side = Math.ceil(CROP_EXTENT * Math.max(x1 - x0, y1 - y0));
  const [x, y] = [Math.round((x0 + x1 - side) / 2), Math.round((y0 + y1 - side) / 2)];
  const href = `api/images/${index}/crop?${new URLSearchParams({ x, y, side, output_side: CROP_SIDE })}`;
  return createSvgElement(
    "svg",
    { viewBox: `${x} ${y} ${side} ${side}`, preserveAspectRatio: "xMidYMid slice" },
    createSvgElement("image", { href, x, y, width: side, height: side }),
    createRectangle(xyxy, ""),
  );
}

export function createReviewView(openImage) {
  let cards = []; // proposals with `element`, and `kind` once decided
  let previousCards = []; // the last page with decisions, which undo can return to
  let cursor = 0;
  let pageRound = 0;
  let decisionTime = -Infinity;
  let isLoading = false;
  const getUndecided = () => cards.filter((card) => !card.kind);

  function createCard(proposal, position) {
    const card = { ...proposal, kind: null };
    const buttons = Object.entries(CAPTIONS).map(([kind, caption]) => {
      const button = createElement("button", { class: kind, title: caption.slice(2), tabindex: -1 }, caption[0]);
      button.addEventListener("click", (event) => {
        event.stopPropagation();
        decideCards([card], kind);
      });
      return button;
    });
    const children = [createCrop(card), createElement("span"), createElement("div", {}, ...buttons)];
    card.element = createElement("div", { title: state.names[card.index] }, ...children);
    card.element.addEventListener("click", () => moveCursor(position));
    card.element.addEventListener("dblclick", (event) => event.target.closest("button") || openImage(card.index));
    return card;
  }

  function getEmptyText() {
    const { rounds, progress, proposal_round, complete_count, image_count } = state.status;
    if (progress || pageRound !== proposal_round) return "Proposals will appear here in a moment.";
    if (!rounds.length) return "Label five to ten images and press Train. The model's least certain proposals then appear here.";
    if (complete_count === image_count) return "Every image is complete, so there is nothing to propose.";
    return "No proposals are left. Press Train for the next round.";
  }

  function render() {
    cards.forEach(({ element, kind, confidence, xyxy }, position) => {
      element.className = `card ${kind ?? "proposal"}`;
      element.ariaCurrent = position === cursor;
      element.querySelector("span").textContent = CAPTIONS[kind] ?? `${formatPercent(confidence)} · ${Math.round(xyxy[2] - xyxy[0])} px`;
    });
    const { label, object_count, rejected_count, rounds } = state.status;
    const last = rounds.at(-1);
    const newCount = last ? object_count + rejected_count - last.object_count - last.rejected_count : 0;
    getElement("review-question").textContent = `Does the box fit one ${label}?`;
    getElement("review-progress").textContent = newCount > 0 ? `${newCount} new since round ${rounds.length}. Press Train to use them.` : "";
    getElement("cards").hidden = !cards.length;
    getElement("review-empty").hidden = cards.length > 0;
    getElement("review-empty").textContent = getEmptyText();
    for (const id of ["accept", "reject", "skip", "open"]) getElement(id).disabled = !cards.length || isLoading;
    for (const id of ["accept-rest", "reject-rest"]) getElement(id).disabled = !getUndecided().length || isLoading;
  }

  function showCards(newCards) {
    [cards, cursor] = [newCards, 0];
    getElement("cards").replaceChildren(...cards.map((card) => card.element));
  }

  async function loadPage() {
    if (isLoading) return;
    isLoading = true;
    render();
    try {
      await saveEdits();
      if (state.saveError) return; // The server would propose the unsaved ones again.
      const round = state.status.proposal_round;
      const proposals = await sendRequest("proposals");
      pageRound = round;
      if (cards.some((card) => card.kind)) previousCards = cards;
      showCards(proposals.map(createCard));
    } finally {
      isLoading = false;
      render();
    }
  }

  function moveCursor(position) {
    if (!cards[position]) return;
    cursor = position;
    cards[cursor].element.scrollIntoView({ block: "nearest" });
    render();
  }

  function decideCards(chosen, kind) {
    decisionTime = performance.now();
    const changed = chosen.filter((card) => card.kind !== kind);
    const createEdit = ({ index, xyxy, kind: oldKind }) => ({ index, add: [{ xyxy, kind }], remove: oldKind ? [{ xyxy, kind: oldKind }] : [] });
    if (changed.length) submitEdits(changed.map(createEdit));
    const undecided = getUndecided();
    const position = cards.indexOf(chosen.at(-1));
    if (undecided.length) moveCursor(cards.indexOf(undecided.find((card) => cards.indexOf(card) > position) ?? undecided[0]));
    else loadPage();
  }

  const clickHandlers = {
    accept: () => decideCards([cards[cursor]], "object"),
    reject: () => decideCards([cards[cursor]], "rejected"),
    skip: () => decideCards([cards[cursor]], "ignored"),
    open: () => openImage(cards[cursor].index),
    "accept-rest": () => decideCards(getUndecided(), "object"),
    "reject-rest": () => decideCards(getUndecided(), "rejected"),
  };
  for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);

  addListener("edit", ({ index, add, remove }) => {
    for (const card of [...cards, ...previousCards].filter((other) => other.index === index)) {
      if (remove.some((box) => isSameBox(box, card))) card.kind = null;
      card.kind = add.find((box) => isSameBox(box, { ...card, kind: box.kind }))?.kind ?? card.kind;
    }
    render();
  });
  addListener("status", () => {
    const isHidden = getElement("review-view").hidden;
    getElement("review-badge").hidden = !isHidden || pageRound === state.status.proposal_round;
    if (isHidden) return;
    renderQuality(state.status.rounds);
    // While the user is deciding, replacing the page would redirect the next key to another proposal.
    const isOutdated = pageRound !== state.status.proposal_round && performance.now() - decisionTime > IDLE_TIME;
    if (isOutdated || (state.status.proposal_round && !getUndecided().length)) loadPage();
    else render();
  });

  return {
    show() {
      getElement("review-badge").hidden = true;
      renderQuality(state.status.rounds);
      return loadPage();
    },
    revealEdit({ index, add, remove }) {
      const isEdited = (card) => card.index === index && [...add, ...remove].some((box) => `${box.xyxy}` === `${card.xyxy}`);
      if (previousCards.some(isEdited)) showCards(previousCards);
      if (cards.some(isEdited)) moveCursor(cards.findIndex(isEdited));
      else openImage(index);
    },
    shortcuts: {
      a: "accept",
      r: "reject",
      s: "skip",
      o: "open",
      "Shift+a": "accept-rest",
      "Shift+r": "reject-rest",
      ArrowLeft: () => moveCursor(cursor - 1),
      ArrowRight: () => moveCursor(cursor + 1),
      ArrowUp: () => moveCursor(cursor - COLUMN_COUNT),
      ArrowDown: () => moveCursor(cursor + COLUMN_COUNT),
    },
  };
}
