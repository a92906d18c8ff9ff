// Attaching a device that the service has found.

import { callApi, fetchJson } from "../lib/api.js";
import { createField, h } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { state } from "../lib/store.js";
import { runAction, showToast } from "../ui/actions.js";
import { showDialog } from "../ui/dialogs.js";

/** Return an unused camera name from the driver of `source`, as in "realsense" or "realsense-2". */
function suggestCameraName(source) {
  const [driver] = source.match(/\w+/) ?? ["camera"];
  let name = driver;
  for (let suffix = 2; state.cameras.some((camera) => camera.name === name); suffix++) {
    name = `${driver}-${suffix}`;
  }
  return name;
}

export async function showDevicesDialog() {
  let listing;
  const listDevices = async () => (listing = await fetchJson("v1/devices"));
  if (!(await runAction(listDevices, "Looking for devices"))) return;

  const nameInput = h("input", { required: true, maxLength: 48 });
  let selectedSource = null;
  const selectSource = (source) => {
    selectedSource = source;
    nameInput.value = suggestCameraName(source);
  };
  const firstFree = listing.devices.find(({ camera }) => camera === null);
  if (firstFree) selectSource(firstFree.source);
  const options = listing.devices.map(({ source, description, camera }) =>
    h(
      "label.row.option",
      h("input", {
        type: "radio",
        name: "device",
        checked: source === selectedSource,
        disabled: camera !== null,
        onchange: () => selectSource(source),
      }),
      h(
        "span.grow",
        h("strong", description),
        h("small", camera === null ? source : `${source} · attached as ${camera}`),
      ),
    ),
  );
  const outcome = await showDialog({
    title: "Attach a camera",
    description: firstFree
      ? "It stays attached after a restart."
      : "No free device was found. Plug one in, and search again.",
    fields: [
      options,
      listing.problems.map((problem) => h("p.warning", capitalise(problem))),
      firstFree && createField("Camera name", nameInput),
    ],
    confirmText: firstFree ? "Attach" : "Search again",
    progressText: "Attaching",
    onConfirm: () =>
      firstFree &&
      callApi("POST", "v1/cameras", { name: nameInput.value.trim(), source: selectedSource }),
  });
  if (!outcome) return;
  if (!firstFree) return showDevicesDialog();
  await runAction(() => showToast(`Attached “${outcome.result.name}”.`));
}
