// The Try a frame page: recognising and teaching from files, which may be dropped on any page.

import { Inspector } from "../inspector/inspector.js";
import { callApi, decodePreviewMessage, encodeRoute } from "../lib/api.js";
import {
  createEmptyState,
  createField,
  createIcon,
  createSelect,
  getById,
  h,
  setChildren,
} from "../lib/dom.js";
import { capitalise, formatCount } from "../lib/format.js";
import { state } from "../lib/store.js";
import { showToast } from "../ui/actions.js";
import { showProgress } from "../ui/progress.js";
import { Viewer } from "../viewer/viewer.js";
import { createLayerSelector, createPoseToggle, renderChips } from "../viewer/widgets.js";
import { CameraFields } from "./camera-fields.js";
import { buildFrameForm, findEntry, inferRoles, ROLE_NAMES } from "./frame-files.js";

let entries = [];
let layer = "image";
let isPoseRequested = false;
let requestedRevision = null;
let requestCount = 0;
/** The size of the frame that the lens and depth scale were given for. */
let calibratedSize = null;
/** Whether the lens and depth scale were given for an earlier frame than the current one. */
let isCalibrationInherited = false;

const fileInput = h("input", {
  type: "file",
  multiple: true,
  hidden: true,
  onchange: () => addFiles([...fileInput.files]),
});
const createChooseButton = (selector) =>
  h(selector, { onclick: () => fileInput.click() }, createIcon("upload"), "Choose files");
const dropZone = h(
  "section.card.dropzone",
  createEmptyState(
    "upload",
    "Drop a frame’s files here",
    h(
      "p",
      "A depth image (16-bit PNG, PGM, TIFF or .npy). If you have them, add its image, a mask and camera.json.",
    ),
    createChooseButton("button.primary"),
  ),
);

const viewer = new Viewer("The dropped frame", selectObject);
const notice = h("div.notice", { role: "alert", hidden: true });
const viewport = h("div.viewport", viewer.canvas, notice);
const [title, chips, notes, fileList] = [
  h("h2.grow"),
  h("div.row.wrap.grow"),
  h("p.note"),
  h("div.stack"),
];
const emptyReason = h("p.warning", { role: "alert", hidden: true });
const cameraFields = new CameraFields(() => {
  isCalibrationInherited = false;
  recogniseFrame();
});
const inspector = new Inspector(
  h("aside.card.inspector", { "aria-label": "Selected object" }),
  "Look closer",
  ["Click an object to see why it got its answer.", "Give it a name to teach it from this frame."],
);
const layerSelector = createLayerSelector((selectedLayer) => {
  layer = selectedLayer;
  recogniseFrame();
});
const poseToggle = createPoseToggle((isPressed) => {
  isPoseRequested = isPressed;
  recogniseFrame();
});
const workspace = h(
  "div.workspace",
  { hidden: true },
  h(
    "section.card.sidebar",
    h("header", h("h2", "Files")),
    h(
      "div.stack.pad",
      fileList,
      cameraFields.element,
      h("button", { onclick: clearCalibration }, "Clear lens and scale"),
      createChooseButton("button"),
    ),
  ),
  h(
    "div.camera-column",
    h(
      "section.card.camera",
      h("header", title, layerSelector),
      viewport,
      h("footer", emptyReason, chips, poseToggle),
      notes,
    ),
  ),
  inspector.element,
);
setChildren(getById("page-try"), dropZone, workspace, fileInput);

/** Add `files` to the current frame or, if they include a second depth file, start a new frame. */
export async function addFiles(files) {
  fileInput.value = "";
  if (!files.length) return;
  const added = await inferRoles(files);
  const isNewFrame = Boolean(findEntry(added, "depth") && findEntry(entries, "depth"));
  if (findEntry(added, "calibration")) {
    isCalibrationInherited = false;
    cameraFields.typedValues.clear();
  } else if (isNewFrame) isCalibrationInherited = true;
  const retained = entries.filter(
    ({ role }) => !findEntry(added, role) && (!isNewFrame || role === "calibration"),
  );
  entries = [...added, ...retained];
  inspector.close();
  viewer.clearObjects();
  [dropZone.hidden, workspace.hidden] = [true, false];
  location.hash = "#/try";
  renderFileList();
  recogniseFrame();
}

function renderFileList() {
  const createFileField = (entry) => {
    const onchange = ({ target }) => {
      entry.role = target.value;
      recogniseFrame();
    };
    const select = createSelect({ onchange }, Object.entries(ROLE_NAMES), entry.role);
    return Object.assign(createField(entry.file.name, select), { title: entry.file.name });
  };
  setChildren(fileList, entries.map(createFileField));
}

function clearCalibration() {
  entries = entries.filter(({ role }) => role !== "calibration");
  cameraFields.typedValues.clear();
  renderFileList();
  recogniseFrame();
}

async function requestPreview() {
  const form = buildFrameForm(entries, cameraFields.typedValues);
  return decodePreviewMessage(
    await callApi("POST", `v1/view?layer=${layer}&pose=${isPoseRequested}`, form),
  );
}

/** Recognise the current files. Only the response to the latest call is shown. */
async function recogniseFrame() {
  const requestId = ++requestCount;
  requestedRevision = state.revision;
  const isCurrent = () => requestId === requestCount;
  try {
    const preview = await showProgress(viewport, "Recognising", requestPreview());
    if (isCurrent()) renderPreview(preview);
  } catch (error) {
    if (isCurrent()) renderError(error);
  }
}

function renderPreview({ header, bitmap }) {
  const hasCalibration = findEntry(entries, "calibration") || cameraFields.typedValues.size > 0;
  const assumptions = [...header.assumed];
  if (!isCalibrationInherited) calibratedSize = String(header.size);
  else if (hasCalibration) {
    // A principal point is valid for one frame size only. Crops share a focal length and have none.
    if (String(header.size) !== calibratedSize && header.calibration.cx !== null) {
      showToast("Cleared the lens and scale: they were for a frame of another size.");
      return clearCalibration();
    }
    assumptions.push("the lens and depth scale are those of the previous frame");
  }
  cameraFields.render(hasCalibration ? header.calibration : {});
  viewer.setFrame(bitmap, header);
  const [height, width] = header.size;
  title.textContent = `${formatCount(header.objects.length, "object")} in ${width} × ${height}`;
  notice.hidden = true;
  renderDetails(assumptions, header.empty_reason);
}

function renderError(error) {
  cameraFields.render();
  viewer.clearObjects();
  title.textContent = "No result";
  // The page's fields are named as in the API, where the service may name a command line option.
  const message = error.message.replace(/--(f[xy]|c[xy]|depth-\w+)/g, (_, option) =>
    option.replace("-", "_"),
  );
  const heading = error.status === 0 ? "No response" : "These files cannot be used";
  setChildren(notice, createEmptyState("warning", heading, h("p", capitalise(message))));
  notice.hidden = false;
  renderDetails([]);
}

function renderDetails(assumptions, reason) {
  setChildren(notes, assumptions.map(capitalise).join(". ")).hidden = !assumptions.length;
  setChildren(emptyReason, reason && `${capitalise(reason)}.`).hidden = !reason;
  renderChips(chips, viewer, selectObject);
  const selectedObject = viewer.findObject(viewer.selectedKey);
  if (selectedObject) inspector.update(selectedObject);
  else inspector.close();
}

/** Teach exactly the pixels that are outlined: a box would also contain any occluder. */
async function teachObject(label, { mask }) {
  const form = buildFrameForm(entries, cameraFields.typedValues, mask);
  const result = await callApi("POST", encodeRoute`v1/classes/${label}/examples`, form);
  return {
    change_id: result.change_id,
    added_ids: result.added ? [result.id] : [],
    moved: result.moved_from ? [{ from_label: result.moved_from }] : [],
  };
}

function selectObject(key) {
  const object = viewer.findObject(key);
  if (!object) return inspector.close();
  inspector.open(object, {
    description: "dropped frame",
    explain: () => viewer.findObject(key),
    teach: (label) => teachObject(label, viewer.findObject(key)),
    onClose: () => setSelectedKey(null),
  });
  setSelectedKey(key);
}

function setSelectedKey(key) {
  viewer.selectedKey = key;
  renderChips(chips, viewer, selectObject);
}

export function render({ revision }, isVisible) {
  if (isVisible && entries.length && revision !== requestedRevision) recogniseFrame();
}
