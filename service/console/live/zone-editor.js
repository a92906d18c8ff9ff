// Drawing and editing a camera's zones, working volume and empty scene.

import { callApi, fetchJson } from "../lib/api.js";
import { createIconButton, h, reconcileChildren, setText } from "../lib/dom.js";
import { refreshState } from "../lib/store.js";
import { createUndoAction, runAction, showToast } from "../ui/actions.js";
import { showDialog } from "../ui/dialogs.js";
import { formatVolumeName, LayoutClient } from "./layout-client.js";

// Heights above the support. A zone only has to contain an object's centroid.
const ZONE_HEIGHT_M = 0.1;
const WORKING_VOLUME_HEIGHT_M = 0.3;
const CORNER_NAMES = { min_m: "from", max_m: "to" };

const createZoneNameInput = (value = "") =>
  h("input", {
    value,
    required: true,
    pattern: ".*\\S.*",
    title: "A zone name",
    maxLength: 64,
    placeholder: "bin",
    "aria-label": "Zone name",
  });

/** Returns `element`, `toggle()`, and `update(status)` for each polled camera status. */
export function createZoneEditor(cameraRoute, viewer, viewport) {
  const layout = new LayoutClient(cameraRoute);
  let cameraStatus = null;
  let loadCount = 0;

  const createButton = (text, action) => h("button", { onclick: () => runAction(action) }, text);
  const emptySceneButton = createButton("", toggleEmptyScene);
  const resetButton = createButton("Reset the counts", resetCounts);
  const unitsHeader = h("th");
  const headers = ["Inside", "Total", "x", "y", "z", ""].map((text) => h("th", text));
  const rows = h("tbody");
  const table = h("div.scroll", h("table", h("thead", h("tr", unitsHeader, headers)), rows));
  const introduction = h(
    "p.muted",
    "A zone counts the objects that enter it. A working volume excludes everything outside it.",
  );
  const element = h(
    "div.zones.stack",
    { hidden: true },
    h(
      "div.row.wrap",
      createButton("Draw a zone", drawZone),
      createButton("Draw the working volume", drawWorkingVolume),
      emptySceneButton,
      resetButton,
    ),
    table,
    introduction,
  );
  table.hidden = resetButton.hidden = true;

  async function setVolume(name, volume, message) {
    showToast(message, { action: createUndoAction(await layout.setVolume(name, volume)) });
  }

  /** Resolves to the volume under the rectangle that the user draws, or to null if they cancel. */
  async function requestVolume(heightM) {
    const hint = h(
      "p.hint",
      "Drag a rectangle over the area. Or: arrows, Shift + arrows, Enter. Esc cancels.",
    );
    viewport.append(hint);
    const box = await viewer.requestRectangle();
    hint.remove();
    if (!box) return null;
    const [left, top, right, bottom] = box;
    const query = new URLSearchParams({ left, top, right, bottom, height_m: heightM });
    return fetchJson(`${cameraRoute}/volume?${query}`);
  }

  async function drawWorkingVolume() {
    const volume = await requestVolume(WORKING_VOLUME_HEIGHT_M);
    if (volume) await setVolume(null, volume, "Only objects in the working volume are found now.");
  }

  async function drawZone() {
    const volume = await requestVolume(ZONE_HEIGHT_M);
    if (!volume) return;
    const input = createZoneNameInput();
    await showDialog({
      title: "Name the zone",
      description:
        "Objects that enter it are counted under this name. A name in use moves that zone here.",
      fields: [input],
      confirmText: "Add zone",
      onConfirm: () =>
        setVolume(input.value.trim(), volume, `Counting in “${input.value.trim()}”.`),
    });
  }

  function renameZone(name) {
    const input = createZoneNameInput(name);
    return showDialog({
      title: `Rename “${name}”`,
      description: "The zone keeps its counts.",
      fields: [input],
      confirmText: "Rename",
      onConfirm: () => input.value.trim() === name || layout.renameZone(name, input.value.trim()),
    });
  }

  function resetCounts() {
    return showDialog({
      title: "Reset the counts?",
      description: "Every zone of this camera counts from zero. This cannot be undone.",
      confirmText: "Reset",
      isDestructive: true,
      onConfirm: () => callApi("DELETE", `${cameraRoute}/totals`),
    });
  }

  function toggleEmptyScene() {
    const hasEmptyScene = cameraStatus.has_empty_scene;
    return showDialog({
      title: hasEmptyScene ? "Forget the empty scene?" : "Take the empty scene",
      description: hasEmptyScene
        ? "Fixtures in view may be found as objects again."
        : "Remove the objects first. Whatever is in view now becomes background.",
      confirmText: hasEmptyScene ? "Forget" : "Take it",
      onConfirm: () => callApi(hasEmptyScene ? "DELETE" : "POST", `${cameraRoute}/empty-scene`),
    });
  }

  function createCoordinateInput(name, corner, axis) {
    const input = h("input", {
      type: "number",
      step: 0.005,
      "data-corner": corner,
      "data-axis": axis,
      "aria-label": `${formatVolumeName(name)} ${"xyz"[axis]} ${CORNER_NAMES[corner]}`,
      oninput: () => input.classList.add("dirty"),
      onchange: async () => {
        const valueM = input.valueAsNumber;
        await runAction(() => layout.setCoordinate(name, corner, axis, valueM));
        if (Object.is(input.valueAsNumber, valueM)) input.classList.remove("dirty");
        refreshState();
      },
      onblur: () => input.value === input.defaultValue && input.classList.remove("dirty"),
    });
    return input;
  }

  function createRow([name]) {
    const title = formatVolumeName(name);
    const createAxisCell = (axis) => {
      const corners = Object.keys(CORNER_NAMES);
      const inputs = corners.map((corner) => createCoordinateInput(name, corner, axis));
      return h("td", h("div.row", inputs));
    };
    const rename = () => runAction(() => renameZone(name));
    const remove = () => runAction(() => setVolume(name, undefined, `Removed “${title}”.`));
    return h(
      "tr",
      h("th", { scope: "row" }, title),
      h("td.count"),
      h("td.count"),
      [0, 1, 2].map(createAxisCell),
      h(
        "td",
        h(
          "div.row.end",
          name !== null && createIconButton("edit", `Rename ${title}`, rename),
          createIconButton("trash", `Remove ${title}`, remove),
        ),
      ),
    );
  }

  function updateRow(row, volume, count) {
    const [presentCell, totalCell] = row.querySelectorAll(".count");
    setText(presentCell, count?.present.toLocaleString("en") ?? "");
    setText(totalCell, count?.total.toLocaleString("en") ?? "");
    totalCell.title = Object.entries(count?.by_label ?? {})
      .map((entry) => entry.join(": "))
      .join("\n");
    for (const input of row.querySelectorAll("input:not(.dirty)")) {
      const value = String(volume[input.dataset.corner][input.dataset.axis]);
      input.defaultValue = value;
      if (input.value !== value) input.value = value;
    }
  }

  async function loadTable() {
    const loadId = ++loadCount;
    const [{ volumes }, totals] = await Promise.all([
      layout.fetchVolumes(),
      fetchJson(`${cameraRoute}/totals`),
    ]);
    if (loadId !== loadCount) return;
    const counts = new Map(Object.entries(totals));
    reconcileChildren(rows, [...volumes], {
      getKey: ([name]) => name,
      create: createRow,
      update: (row, [name, volume]) => updateRow(row, volume, counts.get(name)),
    });
    table.hidden = !volumes.size;
    introduction.hidden = volumes.size > 0;
    resetButton.hidden = !counts.size;
  }

  function update(status) {
    cameraStatus = status;
    setText(unitsHeader, `Metres, ${status.reference} axes`);
    setText(emptySceneButton, `${status.has_empty_scene ? "Forget" : "Take"} the empty scene`);
    // The banner reports a failed connection, and the next poll tries again.
    if (!element.hidden) loadTable().catch(() => {});
  }

  function toggle() {
    element.hidden = !element.hidden;
    if (element.hidden) viewer.endRectangleRequest();
    else update(cameraStatus);
    return !element.hidden;
  }

  return { element, toggle, update };
}
