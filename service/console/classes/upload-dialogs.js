// Changing the model by uploading a file.

import { callApi, encodeRoute } from "../lib/api.js";
import { createField, createLabelInput, createSelect, h } from "../lib/dom.js";
import { parseLabel, quoteLabel } from "../lib/format.js";
import { getClassLink } from "../lib/routes.js";
import { showChangeDialog } from "../ui/actions.js";

const MESH_FORMATS = ["stl", "ply", "obj", "glb", "gltf"];
const UNIT_NAMES = { "": "", mm: "Millimetres", cm: "Centimetres", m: "Metres", in: "Inches" };

const getExtension = (file) => file.name.split(".").at(-1).toLowerCase();
export const isMeshFile = (file) => MESH_FORMATS.includes(getExtension(file));

const createFileInput = (accept) => h("input", { type: "file", required: true, accept });

/** Ask for a mesh file, its unit and its class, and teach it. `droppedFile` is optional. */
export async function showMeshDialog(droppedFile) {
  const fileInput = createFileInput(MESH_FORMATS.map((format) => `.${format}`).join());
  const labelInput = createLabelInput("An existing class, or a new one");
  const unitSelect = createSelect({ required: true }, Object.entries(UNIT_NAMES));
  fileInput.onchange = () => {
    const [file] = fileInput.files;
    if (!file) return;
    // Sets the value only while the user has not typed one.
    labelInput.defaultValue = file.name.replace(/\.\w+$/, "");
    // Only glTF specifies its unit. A default for the others would give wrong sizes silently.
    unitSelect.value = ["glb", "gltf"].includes(getExtension(file)) ? "m" : "";
  };
  if (droppedFile) {
    const transfer = new DataTransfer();
    transfer.items.add(droppedFile);
    fileInput.files = transfer.files;
    fileInput.onchange();
  }
  const getLabel = () => parseLabel(labelInput.value);
  const result = await showChangeDialog({
    title: "Teach from a mesh",
    description: "Views are rendered from the CAD file, and poses are given in its axes.",
    fields: [
      createField("Mesh file (STL, PLY, OBJ or glTF)", fileInput),
      createField("Unit of its coordinates", unitSelect),
      createField("Class", labelInput),
    ],
    confirmText: "Teach",
    progressText: "Rendering and teaching its views",
    onConfirm: () => {
      const [file] = fileInput.files;
      if (!isMeshFile(file)) throw new Error(`${file.name} is not an STL, PLY, OBJ or glTF file`);
      const query = new URLSearchParams({
        format: getExtension(file),
        mesh_units: unitSelect.value,
      });
      return callApi("PUT", `${encodeRoute`v1/classes/${getLabel()}/mesh`}?${query}`, file);
    },
    describeResult: () => `Taught ${quoteLabel(getLabel())} from its mesh.`,
  });
  if (result) location.hash = getClassLink(getLabel());
}

export function showModelUploadDialog() {
  const fileInput = createFileInput(".rsm");
  showChangeDialog({
    title: "Upload a model",
    description: "It replaces every class and setting of the served model. You can undo this.",
    fields: [createField("Model file", fileInput)],
    confirmText: "Replace the model",
    progressText: "Uploading and fitting",
    isDestructive: true,
    onConfirm: () => callApi("PUT", "v1/model/file", fileInput.files[0]),
    describeResult: () => `Replaced the model with ${fileInput.files[0].name}.`,
  });
}
