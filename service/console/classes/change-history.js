// The model's recent changes, each with a button to undo or redo it.

import { callApi, fetchJson } from "../lib/api.js";
import { blockPointer, h, reconcileChildren, setText } from "../lib/dom.js";
import { capitalise, formatAge, formatCount, quoteLabel } from "../lib/format.js";
import { runAction } from "../ui/actions.js";
import { showDialog } from "../ui/dialogs.js";

const MAX_LABEL_COUNT = 3;
const COUNT_FIELDS = ["added", "removed", "moved", "updated"];

const list = h("ul");
let loadedRevision = null;

export const element = h(
  "section.card.changes",
  { hidden: true, "aria-label": "Recent changes" },
  h(
    "header",
    h("h2.grow", "Recent changes"),
    h("button.flat", { onclick: () => runAction(purgeHistory) }, "Purge"),
  ),
  list,
);

async function purgeHistory() {
  await showDialog({
    title: "Purge the history?",
    description:
      "Forgotten views are erased from the model file, and no earlier change can be undone.",
    confirmText: "Purge",
    progressText: "Purging",
    isDestructive: true,
    onConfirm: () => callApi("DELETE", "v1/model/history"),
  });
  await loadChanges();
}

function formatLabels(labels) {
  const omittedCount = labels.length - MAX_LABEL_COUNT;
  const text = labels.slice(0, MAX_LABEL_COUNT).map(quoteLabel).join(", ");
  return omittedCount > 0 ? `${text} and ${omittedCount} more` : text;
}

function createRow(change) {
  const [operation, progressText] = change.undone ? ["redo", "Redoing"] : ["undo", "Undoing"];
  const onclick = async () => {
    button.disabled = true;
    const route = `v1/model/${operation}?change_id=${change.id}`;
    await runAction(() => callApi("POST", route), progressText);
    button.disabled = false;
  };
  const button = h("button.small", { onclick }, capitalise(operation));
  const kind = capitalise(change.kind.replaceAll("_", " "));
  return h(
    change.undone ? "li.row.undone" : "li.row",
    h(
      "span.grow",
      h("strong", [kind, formatLabels(change.labels)].filter(Boolean).join(": ")),
      h("small"),
    ),
    button,
  );
}

function updateRow(row, change) {
  const counts = COUNT_FIELDS.filter((field) => change[field]).map(
    (field) => `${formatCount(change[field], "view")} ${field}`,
  );
  setText(row.querySelector("small"), [...counts, formatAge(change.time_s)].join(" · "));
}

async function loadChanges() {
  const { changes } = await fetchJson("v1/model/history");
  element.hidden = !changes.length;
  const hasRemovedRow = reconcileChildren(list, changes, {
    getKey: ({ id, undone, labels }) => String([id, undone, labels]),
    create: createRow,
    update: updateRow,
  });
  if (hasRemovedRow) blockPointer(list);
}

export function render(revision) {
  if (revision === loadedRevision) return;
  loadedRevision = revision;
  // The banner reports a failed connection, and the next poll tries again.
  loadChanges().catch(() => (loadedRevision = null));
}
