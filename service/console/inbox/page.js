// The Inbox page: groups of unknown and uncertain views, to teach or dismiss.

import { buildUrl, callApi } from "../lib/api.js";
import {
  blockPointer,
  createEmptyState,
  createForm,
  createIconButton,
  createLabelInput,
  createThumbnail,
  getById,
  h,
  reconcileChildren,
  setChildren,
  setText,
} from "../lib/dom.js";
import { BACKGROUND_LABEL, formatAge, formatCount, parseLabel, quoteLabel } from "../lib/format.js";
import { createUndoAction, runAction, showChangeToast, showToast } from "../ui/actions.js";

const cardList = h("div.groups");
const emptyCard = h(
  "section.card",
  { hidden: true },
  createEmptyState(
    "inbox",
    "Nothing is waiting",
    h("p", "When a camera cannot name an object, or is unsure of it, its views collect here."),
  ),
);
setChildren(
  getById("page-inbox"),
  h(
    "header.heading",
    h(
      "div",
      h("h1", "Inbox"),
      h(
        "p.muted",
        "What the cameras could not name, or were unsure of. Click a view to exclude it.",
      ),
    ),
  ),
  cardList,
  emptyCard,
);

const updatersByCard = new WeakMap();
// By view rather than by card, so that an exclusion survives a failed request and regrouping.
const excludedIds = new Set();
let cardKeysByViewId = new Map();
let cardCount = 0;

function createCard() {
  const [title, subtitle] = [h("h2"), h("small.grow")];
  const [tiles, shortcuts] = [h("div.examples"), h("div.row.wrap")];
  const input = createLabelInput("Type its name");
  const dismissButton = createIconButton("close", "Dismiss", dismissGroup);
  let group;
  let isBusy = false;

  const getViewIds = () => group.views.map(({ id }) => id);
  const getIncludedIds = () => getViewIds().filter((id) => !excludedIds.has(id));

  async function runExclusively(action, progressText) {
    isBusy = true;
    update(group);
    await runAction(action, progressText);
    isBusy = false;
    update(group);
  }

  function teachGroup(label) {
    const views = getIncludedIds();
    runExclusively(async () => {
      const result = await callApi("POST", "v1/inbox/teach", { label, views });
      const target = label === BACKGROUND_LABEL ? "to ignore" : `of ${quoteLabel(label)}`;
      const count = formatCount(new Set(result.example_ids).size, "view");
      showChangeToast(`Taught ${count} ${target}.`, result.change_id);
      input.value = "";
      // The excluded views remain as a group of their own, which can now be taught.
      for (const id of getViewIds()) excludedIds.delete(id);
    }, "Teaching");
  }

  function dismissGroup() {
    const views = getViewIds();
    runExclusively(async () => {
      await callApi("POST", "v1/inbox/dismiss", { views });
      const action = createUndoAction(() => callApi("POST", "v1/inbox/restore", { views }));
      showToast(`Dismissed ${formatCount(views.length, "view")}.`, { action });
    }, "Dismissing");
  }

  function createTile({ id }) {
    const onclick = () => {
      if (!excludedIds.delete(id)) excludedIds.add(id);
      update(group);
    };
    const thumbnail = createThumbnail(buildUrl(`v1/inbox/${id}/thumbnail`));
    return h("button.tile.excludable", { onclick, "aria-label": "View" }, thumbnail);
  }

  function createShortcut(label) {
    const text = label === BACKGROUND_LABEL ? "Ignore it" : `It is ${quoteLabel(label)}`;
    return h("button.small", { onclick: () => teachGroup(label) }, h("span.clip", text));
  }

  function update(currentGroup) {
    group = currentGroup;
    const { views, unknown: isUnknown, suggestions } = group;
    const cameraNames = [...new Set(views.map(({ camera }) => camera))].join(", ");
    const age = formatAge(Math.max(...views.map((view) => view.time_s)));
    setText(title, isUnknown ? "Unknown" : "Uncertain");
    setText(subtitle, `${formatCount(views.length, "view")} · ${cameraNames} · ${age}`);
    reconcileChildren(tiles, views, {
      getKey: ({ id }) => id,
      create: createTile,
      update: (tile, { id }) => {
        tile.ariaPressed = !excludedIds.has(id);
        tile.disabled = isBusy;
      },
    });
    dismissButton.disabled = isBusy;
    controls.disabled = isBusy || !getIncludedIds().length;
    // Buttons must not move under a pointer that is about to press one.
    if (shortcuts.matches(":hover")) return;
    reconcileChildren(shortcuts, [...suggestions, BACKGROUND_LABEL], { create: createShortcut });
  }

  const controls = h(
    "fieldset.stack",
    createForm(
      "form.row",
      () => teachGroup(parseLabel(input.value)),
      input,
      h("button.primary", { type: "submit" }, "Teach"),
    ),
    shortcuts,
  );
  const card = h(
    "section.card",
    h("header", title, subtitle, dismissButton),
    h("div.stack.pad", tiles, controls),
  );
  updatersByCard.set(card, update);
  return card;
}

/** Give each group the key of a card that showed any of its views, so that typed text is kept. */
function assignCardKeys(groups) {
  const [previousKeys, usedKeys] = [cardKeysByViewId, new Set()];
  cardKeysByViewId = new Map();
  return groups.map((group) => {
    const candidates = group.views.map(({ id }) => previousKeys.get(id));
    const key = candidates.find((other) => other && !usedKeys.has(other)) ?? String(++cardCount);
    usedKeys.add(key);
    for (const { id } of group.views) cardKeysByViewId.set(id, key);
    return { ...group, key };
  });
}

export function render({ inbox }, isVisible) {
  if (!isVisible || !inbox) return;
  emptyCard.hidden = inbox.length > 0;
  const groups = assignCardKeys(inbox);
  for (const id of excludedIds) if (!cardKeysByViewId.has(id)) excludedIds.delete(id);
  // While a card is in use, new ones are appended so that it does not move.
  if (cardList.matches(":hover, :focus-within")) {
    const indices = new Map([...cardList.children].map((card, index) => [card.dataset.key, index]));
    const getIndex = ({ key }) => indices.get(key) ?? indices.size;
    groups.sort((a, b) => getIndex(a) - getIndex(b));
  }
  const hasRemovedCard = reconcileChildren(cardList, groups, {
    getKey: ({ key }) => key,
    create: createCard,
    update: (card, group) => {
      card.dataset.key = group.key;
      updatersByCard.get(card)(group);
    },
  });
  if (hasRemovedCard) blockPointer(cardList);
}
