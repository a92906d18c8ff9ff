// One class: its statistics, and its examples as thumbnails to move or forget.

import { callApi, encodeRoute, fetchJson, getExampleThumbnailUrl } from "../lib/api.js";
import {
  createIcon,
  createLabelInput,
  createThumbnail,
  h,
  reconcileChildren,
  setChildren,
  setText,
} from "../lib/dom.js";
import {
  BACKGROUND_LABEL,
  formatCount,
  formatLabel,
  formatPercent,
  formatSize,
  parseLabel,
  quoteLabel,
} from "../lib/format.js";
import { getClassLink } from "../lib/routes.js";
import { showChangeDialog, showError } from "../ui/actions.js";
import { showProgress } from "../ui/progress.js";

const PAGE_SIZE = 120;

/** Fill `element` with the class `label`. Returns `label` and `update(classInfo, revision)`. */
export function mountClassDetail(element, label) {
  const route = encodeRoute`v1/classes/${label}`;
  const [statistics, tiles, hint] = [h("div.stack"), h("div.examples"), h("span.grow.muted")];
  const meshRow = h("div.row.wrap", { hidden: true });
  const selectedIds = new Set();
  let exampleIds = [];
  let exampleCount = 0;
  let loadedRevision = null;
  let visibleCount = PAGE_SIZE;

  async function renameClass() {
    const input = createLabelInput("", formatLabel(label));
    input.removeAttribute("list");
    const result = await showChangeDialog({
      title: `Rename ${quoteLabel(label)}`,
      fields: [input],
      confirmText: "Rename",
      onConfirm: () => callApi("PATCH", route, { label: parseLabel(input.value) }),
      describeResult: () =>
        `Renamed ${quoteLabel(label)} to ${quoteLabel(parseLabel(input.value))}.`,
    });
    if (result) location.hash = getClassLink(parseLabel(input.value));
  }

  function deleteClass() {
    showChangeDialog({
      title: `Delete ${quoteLabel(label)}?`,
      description: `Its ${formatCount(exampleCount, "view")} will be forgotten. You can undo this.`,
      confirmText: "Delete",
      progressText: "Deleting",
      isDestructive: true,
      onConfirm: () => callApi("DELETE", route),
      describeResult: () => `Deleted ${quoteLabel(label)}.`,
    });
  }

  function moveSelection() {
    const [ids, views] = [[...selectedIds], formatCount(selectedIds.size, "view")];
    const input = createLabelInput("An existing class, or a new one");
    showChangeDialog({
      title: `Move ${views}`,
      fields: [input],
      confirmText: "Move",
      progressText: `Moving ${views}`,
      onConfirm: () =>
        callApi("POST", `${route}/examples/move`, { ids, label: parseLabel(input.value) }),
      describeResult: () => `Moved ${views} to ${quoteLabel(parseLabel(input.value))}.`,
    });
  }

  function forgetSelection() {
    const [ids, views] = [[...selectedIds], formatCount(selectedIds.size, "view")];
    showChangeDialog({
      title: `Forget ${views}?`,
      description: "You can undo this.",
      confirmText: "Forget",
      progressText: `Forgetting ${views}`,
      isDestructive: true,
      onConfirm: () => callApi("POST", `${route}/examples/forget`, { ids }),
      describeResult: () => `Forgot ${views} of ${quoteLabel(label)}.`,
    });
  }

  function forgetMesh() {
    showChangeDialog({
      title: `Forget the mesh of ${quoteLabel(label)}?`,
      description: "The views rendered from it are forgotten too. You can undo this.",
      confirmText: "Forget",
      isDestructive: true,
      onConfirm: () => callApi("DELETE", `${route}/mesh`),
      describeResult: () => `Forgot the mesh of ${quoteLabel(label)}.`,
    });
  }

  /** Show the mesh's size, by which a wrong unit is noticed. */
  function renderMesh(mesh) {
    meshRow.hidden = !mesh;
    if (!mesh) return;
    const text = `Mesh: ${formatSize(mesh.size_m)}, ${formatCount(mesh.faces, "face")}`;
    setChildren(meshRow, h("span.grow", text), createButton("Forget the mesh", forgetMesh));
  }

  function setSelection(ids) {
    selectedIds.clear();
    for (const id of ids) selectedIds.add(id);
    renderExamples();
  }

  function createTile(id) {
    const onclick = () => {
      if (!selectedIds.delete(id)) selectedIds.add(id);
      renderExamples();
    };
    const thumbnail = createThumbnail(getExampleThumbnailUrl(label, id));
    return h("button.tile", { onclick, "aria-label": `Example ${id}` }, thumbnail);
  }

  function renderExamples() {
    reconcileChildren(tiles, exampleIds.slice(0, visibleCount), {
      create: createTile,
      update: (tile, id) => (tile.ariaPressed = selectedIds.has(id)),
    });
    const selectedCount = selectedIds.size;
    setText(
      hint,
      selectedCount ? `${selectedCount} selected` : "Select views to move or forget them.",
    );
    setText(selectAllButton, selectedCount ? "Select none" : "Select all");
    selectAllButton.disabled = !exampleIds.length;
    for (const button of selectionButtons) button.hidden = !selectedCount;
    showMoreButton.hidden = exampleIds.length <= visibleCount;
  }

  async function update(classInfo, revision) {
    if (revision === loadedRevision) return;
    loadedRevision = revision;
    exampleCount = classInfo.examples;
    setChildren(statistics, createStatistics(classInfo));
    try {
      const request = fetchJson(`${route}/examples`);
      const { examples } = await (exampleIds.length
        ? request
        : showProgress(statistics, "Loading the views", request));
      if (loadedRevision !== revision) return;
      exampleIds = examples.map(({ id }) => id).reverse();
      setSelection(exampleIds.filter((id) => selectedIds.has(id)));
      const mesh = await fetchJson(`${route}/mesh`).catch((error) => {
        if (error.status !== 404) throw error;
      });
      if (loadedRevision === revision) renderMesh(mesh);
    } catch (error) {
      loadedRevision = null;
      // After 404, the next poll removes the class from the page.
      if (error.status !== 404) showError(error);
    }
  }

  const createButton = (text, onclick) => h("button.small", { onclick }, text);
  const selectionButtons = [
    createButton("Move to…", moveSelection),
    createButton("Forget", forgetSelection),
  ];
  const selectAllButton = createButton("", () => setSelection(selectedIds.size ? [] : exampleIds));
  const showMoreButton = createButton("Show more", () => {
    visibleCount += PAGE_SIZE;
    renderExamples();
  });
  setChildren(
    element,
    h(
      "header",
      h("h2.grow", formatLabel(label)),
      h("button", { onclick: renameClass }, "Rename"),
      h("button", { onclick: deleteClass }, createIcon("trash"), "Delete"),
    ),
    h(
      "div.stack.pad",
      statistics,
      meshRow,
      h("div.row.wrap", hint, selectionButtons, selectAllButton),
      tiles,
      showMoreButton,
    ),
  );
  renderExamples();
  return { label, update };
}

function createStatistics(classInfo) {
  const { label, examples, groups, accuracy, confused_with: confusedLabels } = classInfo;
  const createStatistic = (value, text) => h("div", h("strong", value), h("small", text));
  const createWarning = (...content) => h("p.warning", createIcon("warning"), h("span", content));
  const confusedLinks = confusedLabels.flatMap((other, index) => [
    index ? ", " : "",
    h("a", { href: getClassLink(other) }, formatLabel(other)),
  ]);
  return [
    h(
      "div.statistics",
      createStatistic(examples.toLocaleString("en"), examples === 1 ? "view" : "views"),
      createStatistic(String(groups), groups === 1 ? "group" : "groups"),
      createStatistic(accuracy === null ? "–" : formatPercent(accuracy), "right when held out"),
    ),
    label === BACKGROUND_LABEL && h("p.muted", "Objects like these are reported as unknown."),
    confusedLinks.length > 0 &&
      createWarning(
        "Confused with ",
        ...confusedLinks,
        ". Teach views that show the difference, and look for mislabelled views below.",
      ),
    classInfo.needs_views &&
      createWarning("Needs more views: show it from other sides, and at other distances."),
  ];
}
