// The Review view: a page of proposals, each of which one key turns into a box of some kind.
//
// A page is replaced only when the user finishes it, asks for another or enters the view.

import { sendRequest } from "./api.js";
import { createElement, createRectangle, createSvgElement, formatPercent, getElement } from "./dom.js";
import { addSingleClickListener, Exposure } from "./exposure.js";
import { renderQuality } from "./quality.js";
import { addListener, fetchLabels, formatFrame, hasSameCorners, isSameBox, saveEdits, state, submitEdits } from "./store.js";

const MIN_VISIBLE_FRACTION = 0.8; // of a card, which then shows its whole box
const CROP_SIDE = 320;
const CROP_EXTENT = 1.9; // The side of a crop, relative to the longer side of its box.
const CAPTIONS = { object: "✓ Accepted", rejected: "✕ Rejected", ignored: "? Unsure" };

function createCrop({ index, xyxy, frame }) {
  const [x0, y0, x1, y1] = xyxy;
  const side = Math.ceil(CROP_EXTENT * Math.max(x1 - x0, y1 - y0));
  const [x, y] = [Math.round((x0 + x1 - side) / 2), Math.round((y0 + y1 - side) / 2)];
  const href = `api/images/${index}/crop?${new URLSearchParams({ x, y, side, output_side: CROP_SIDE, frame: formatFrame(frame) })}`;
  return createSvgElement(
    "svg",
    { viewBox: `${x} ${y} ${side} ${side}` },
    createSvgElement("image", { href, x, y, width: side, height: side }),
    createRectangle(xyxy, ""),
  );
}

export function createReviewView(openImage) {
  let cards = []; // proposals with `element` and `exposure`, and `kind` once decided
  let previousCards = []; // the last page with decisions, which undo can return to
  let cursor = 0;
  let pageRound = 0;
  let isLoading = false;
  let isPageRequested = false; // The request waits for a failed save.
  const getUndecided = () => cards.filter((card) => !card.kind && !card.isUnreadable);
  const isSeen = (card) => Boolean(card?.exposure.isSeen) && !isLoading;
  const countColumns = () => getComputedStyle(getElement("cards")).gridTemplateColumns.split(" ").length;
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target, intersectionRatio } of entries) {
        const card = cards.find(({ element }) => element === target);
        if (card) updateCard(card, { isVisible: intersectionRatio >= MIN_VISIBLE_FRACTION });
      }
    },
    { threshold: MIN_VISIBLE_FRACTION },
  );

  /** A card stays seen when it scrolls out of view. */
  function updateCard(card, fields) {
    Object.assign(card, fields);
    if (card.exposure.isSeen) return;
    if (card.isVisible && card.isLoaded) card.exposure.restart();
    else card.exposure.reset();
    render();
  }

  function createCard(proposal, position) {
    const card = { ...proposal, kind: null, exposure: new Exposure(render) };
    const buttons = Object.entries(CAPTIONS).map(([kind, caption]) => {
      const button = createElement("button", { class: kind, title: caption.slice(2), tabindex: -1 }, caption[0]);
      addSingleClickListener(button, () => decideCards([card], kind));
      return button;
    });
    const crop = createCrop(card);
    crop.firstChild.addEventListener("load", () => updateCard(card, { isLoaded: true }));
    crop.firstChild.addEventListener("error", () => updateCard(card, { isUnreadable: true }));
    card.element = createElement("div", { title: state.names[card.index] }, crop, createElement("span"), createElement("div", {}, ...buttons));
    card.element.addEventListener("click", (event) => event.target.closest("button") || moveCursor(position));
    card.element.addEventListener("dblclick", (event) => event.target.closest("button") || (isSeen(card) && openImage(card.index)));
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
    cards.forEach((card, position) => {
      const { element, kind, confidence, xyxy, isUnreadable } = card;
      for (const button of element.querySelectorAll("button")) button.disabled = !isSeen(card);
      element.className = `card ${kind ?? "proposal"}`;
      element.ariaCurrent = position === cursor;
      element.querySelector("span").textContent = CAPTIONS[kind] ?? (isUnreadable ? "Unreadable" : `${formatPercent(confidence)} · ${Math.round(xyxy[2] - xyxy[0])} px`);
    });
    const { label, object_count, rejected_count, rounds } = state.status;
    const last = rounds.at(-1);
    const newCount = last ? object_count + rejected_count - last.object_count - last.rejected_count : 0;
    getElement("review-question").textContent = `Does the box fit one ${label}?`;
    getElement("review-progress").textContent = newCount > 0 ? `${newCount} new since round ${rounds.length}. Press Train to use them.` : "";
    getElement("cards").hidden = !cards.length;
    getElement("review-empty").hidden = cards.length > 0;
    getElement("review-empty").textContent = getEmptyText();
    for (const id of ["accept", "reject", "skip"]) getElement(id).disabled = !isSeen(cards[cursor]);
    getElement("open").disabled = !cards.length || isLoading;
    const undecided = getUndecided();
    const isRestSeen = undecided.some(isSeen) && undecided.every((card) => isSeen(card) || !card.isVisible);
    for (const id of ["accept-rest", "reject-rest"]) getElement(id).disabled = !isRestSeen;
    const isOutdated = state.status.proposal_round && pageRound !== state.status.proposal_round;
    getElement("next-page").hidden = !cards.length || isLoading || (!isOutdated && undecided.length > 0);
    getElement("next-page").firstChild.textContent = isOutdated ? `Review round ${state.status.proposal_round}` : "Next page";
  }

  function showCards(newCards) {
    [cards, cursor] = [newCards, 0];
    getElement("cards").replaceChildren(...cards.map((card) => card.element));
    getElement("cards").scrollTop = 0;
    observer.disconnect();
    for (const card of cards) {
      card.exposure.reset();
      observer.observe(card.element);
    }
  }

  async function loadPage() {
    if (isLoading) return;
    isLoading = true;
    render();
    try {
      await saveEdits();
      isPageRequested = Boolean(state.saveError);
      if (isPageRequested) return; // The server would propose the unsaved ones again.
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
    [cursor, isPageRequested] = [position, false];
    cards[cursor].element.scrollIntoView({ block: "nearest" });
    render();
  }

  function decideCards(chosen, kind) {
    const changed = chosen.filter((card) => card.kind !== kind);
    const createEdit = ({ index, frame, xyxy, kind: oldKind }) => ({ index, frame, add: [{ xyxy, kind }], remove: oldKind ? [{ xyxy, kind: oldKind }] : [] });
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
    "accept-rest": () => decideCards(getUndecided().filter(isSeen), "object"),
    "reject-rest": () => decideCards(getUndecided().filter(isSeen), "rejected"),
    "next-page": loadPage,
  };
  for (const [id, handler] of Object.entries(clickHandlers)) addSingleClickListener(getElement(id), handler);

  addListener("edit", ({ index, add, remove }) => {
    for (const card of [...cards, ...previousCards].filter((other) => other.index === index)) {
      if (remove.some((box) => isSameBox(box, card))) card.kind = null;
      card.kind = add.find((box) => hasSameCorners(box, card))?.kind ?? card.kind;
    }
    render();
  });
  // Another tab may have reviewed the same cards.
  addListener("reload", async () => {
    const refreshCard = async (card) => {
      const { boxes } = await fetchLabels(card.index);
      card.kind = boxes.find((box) => hasSameCorners(box, card))?.kind ?? null;
    };
    await Promise.allSettled(cards.map(refreshCard));
    render();
  });
  addListener("status", () => {
    const isHidden = getElement("review-view").hidden;
    getElement("review-badge").hidden = !isHidden || pageRound === state.status.proposal_round;
    if (isHidden) return;
    renderQuality(state.status);
    if (isPageRequested || (state.status.proposal_round && !cards.length)) loadPage();
    else render();
  });

  return {
    show() {
      getElement("review-badge").hidden = true;
      renderQuality(state.status);
      return loadPage();
    },
    revealEdit({ index, add, remove }) {
      const isEdited = (card) => card.index === index && [...add, ...remove].some((box) => hasSameCorners(box, card));
      if (previousCards.some(isEdited)) showCards(previousCards);
      if (cards.some(isEdited)) moveCursor(cards.findIndex(isEdited));
      else openImage(index);
    },
    shortcuts: {
      a: "accept",
      r: "reject",
      s: "skip",
      o: "open",
      p: "next-page",
      "Shift+a": "accept-rest",
      "Shift+r": "reject-rest",
      ArrowLeft: () => moveCursor(cursor - 1),
      ArrowRight: () => moveCursor(cursor + 1),
      ArrowUp: () => moveCursor(cursor - countColumns()),
      ArrowDown: () => moveCursor(cursor + countColumns()),
    },
  };
}
