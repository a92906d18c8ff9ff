// The controls around a viewer, for a camera and for a posted frame alike.

import { createIcon, h, reconcileChildren, setText } from "../lib/dom.js";
import { formatDistance, formatPercent, getLabelColour } from "../lib/format.js";

const LAYER_NAMES = { image: "Image", depth: "Depth", saliency: "Saliency" };
let layerSelectorCount = 0;

export function createLayerSelector(onChange) {
  const name = `layer-${++layerSelectorCount}`;
  const options = Object.entries(LAYER_NAMES).map(([layer, text]) => {
    const onchange = () => onChange(layer);
    return h(
      "label",
      h("input", { type: "radio", name, checked: layer === "image", onchange }),
      h("span", text),
    );
  });
  return h("div.segments", { role: "radiogroup", "aria-label": "Layer" }, options);
}

export function createPoseToggle(onChange) {
  const button = h(
    "button",
    { "aria-pressed": false, title: "Estimate and draw each named object’s 6-DoF pose" },
    createIcon("axes"),
    "Poses",
  );
  button.onclick = () => {
    button.ariaPressed = button.ariaPressed !== "true";
    onChange(button.ariaPressed === "true");
  };
  return button;
}

/** Show the objects of `viewer` as buttons in `parent`, for keyboards and screen readers. */
export function renderChips(parent, viewer, onSelect) {
  const create = ({ key }) => {
    const onclick = () => onSelect(key);
    const chip = h("button.chip", { onclick }, h("i.dot"), h("bdi"), " ", h("small"));
    chip.onpointerenter = chip.onfocus = () => viewer.setHoveredKey(key);
    chip.onpointerleave = chip.onblur = () => viewer.setHoveredKey(null);
    return chip;
  };
  const update = (chip, { key, label, confidence, distance_m: distanceM }) => {
    const [dot, name, details] = chip.children;
    dot.style.setProperty("--colour", getLabelColour(label));
    setText(name, label ?? "unknown");
    setText(details, label === null ? formatDistance(distanceM) : formatPercent(confidence));
    chip.ariaPressed = key === viewer.selectedKey;
  };
  reconcileChildren(parent, viewer.objects, { getKey: ({ key }) => key, create, update });
}
