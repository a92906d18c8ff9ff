// The model's strictness, beside the cameras so that its effect is visible.

import { callApi } from "../lib/api.js";
import { h, setText } from "../lib/dom.js";
import { state } from "../lib/store.js";
import { runAction, showChangeToast } from "../ui/actions.js";

// Arrow keys fire a change event for each step, and each request is an entry in the history.
const DEBOUNCE_MS = 400;

let debounceTimer;
let isEditing = false;
const valueText = h("small", { "aria-hidden": true });
const slider = h("input", {
  type: "range",
  min: 0.05,
  max: 0.95,
  step: 0.05,
  "aria-label": "Strictness",
  oninput: () => {
    isEditing = true;
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(saveStrictness, DEBOUNCE_MS);
    setText(valueText, slider.valueAsNumber.toFixed(2));
  },
});

export const element = h(
  "div.strictness",
  h("div.row", h("strong.grow", "Strictness"), valueText),
  slider,
  h("small", "Higher reports more objects as unknown."),
);

async function saveStrictness() {
  const strictness = slider.valueAsNumber;
  await runAction(async () => {
    const result = await callApi("PUT", "v1/model/strictness", { strictness });
    showChangeToast(`Strictness is now ${strictness.toFixed(2)}.`, result.change_id);
  });
  isEditing = slider.valueAsNumber !== strictness;
  render(state.model);
}

export function render({ strictness }) {
  if (isEditing) return;
  slider.value = strictness;
  setText(valueText, strictness.toFixed(2));
}
