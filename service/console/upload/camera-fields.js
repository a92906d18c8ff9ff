// The lens and depth scale of a posted frame. Typed values override those of a calibration file.

import { createField, createSelect, h } from "../lib/dom.js";

const FIELD_NAMES = ["fx", "fy", "cx", "cy", "depth_scale"];
const DEPTH_ENCODINGS = ["linear", "radial", "sun-rgbd", "kinect-disparity"];

export class CameraFields {
  /** The values that the user typed, by field name. Only these are sent. */
  typedValues = new Map();
  #inputs;
  #encodingSelect;

  constructor(onChange) {
    const onchange = ({ target: { name, value } }) => {
      if (value) this.typedValues.set(name, value);
      else this.typedValues.delete(name);
      onChange();
    };
    this.#inputs = FIELD_NAMES.map((name) =>
      h("input", { name, type: "number", step: "any", onchange }),
    );
    this.#encodingSelect = createSelect({ name: "depth_encoding", onchange }, [
      ["", "automatic"],
      ...DEPTH_ENCODINGS.map((encoding) => [encoding, encoding]),
    ]);
    const fields = [...this.#inputs, this.#encodingSelect].map((input) =>
      createField(input.name, input),
    );
    this.element = h("div.camera-fields", fields);
  }

  /** Show the typed values and, in the other fields, the `calibration` that the service used. */
  render(calibration = {}) {
    this.#encodingSelect.value = this.typedValues.get("depth_encoding") ?? "";
    for (const input of this.#inputs) {
      const isBeingEdited = input === document.activeElement && input.value !== input.defaultValue;
      const value = this.typedValues.get(input.name) ?? calibration[input.name] ?? "";
      if (!isBeingEdited) input.value = value;
      input.defaultValue = value;
    }
  }
}
