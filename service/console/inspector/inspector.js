// The panel for the selected object: its measurements, a form to teach it, and its explanation.

import { createEmptyState, createIconButton, h, setChildren, setText } from "../lib/dom.js";
import {
  capitalise,
  formatDistance,
  formatPercent,
  formatPosition,
  formatSize,
  getLabelColour,
} from "../lib/format.js";
import { state } from "../lib/store.js";
import { createExplanation } from "./explanation.js";
import { createTeachForm } from "./teach-form.js";

const MIN_EXPLAIN_INTERVAL_MS = 1500;
const NO_LENS = "needs the lens";

/** Return the rows for a pose and pick, which are present only if poses were requested. */
function listPoseRows({ pose, pick }) {
  if (!pick) return [];
  const symmetry = pose?.symmetries.length ? ", up to symmetry" : "";
  const quaternion = pose?.quaternion_xyzw.map((value) => value.toFixed(2)).join(", ");
  return [
    ["Pose", pose ? `${formatPercent(pose.score)} fit${symmetry}` : "none verified"],
    pose && ["Origin", formatPosition(pose.translation_m)],
    pose && ["Quaternion", quaternion],
    ["Pick order", `${pick.order}${pick.covered_by.length ? ", covered" : ""}`],
    pick.kind && [`${capitalise(pick.kind)} at`, formatPosition(pick.position_m)],
  ].filter(Boolean);
}

/** Return the [term, value] pairs that describe `object`. */
const listMeasurements = (object) => [
  ["Distance", formatDistance(object.distance_m) || "no reading"],
  ["Position", object.position_m ? formatPosition(object.position_m) : NO_LENS],
  ["Size", object.size_m ? formatSize(object.size_m) : NO_LENS],
  ["Objectness", formatPercent(object.objectness)],
  ["Occluded", formatPercent(object.occluded)],
  ...listPoseRows(object),
];

export class Inspector {
  #selection = null;

  /** `title` and `steps` are shown while nothing is selected. */
  constructor(element, title, steps) {
    this.element = element;
    const stepItems = steps.map((step) => h("li", step));
    this.placeholder = createEmptyState("pointer", title, h("ol.steps", stepItems));
    element.tabIndex = -1;
    document.addEventListener("keydown", ({ key }) => {
      if (key === "Escape" && element.offsetParent && !document.querySelector("dialog")) {
        this.close();
      }
    });
    this.close();
  }

  /**
   * Show `object`. `source` has `description`, `isLive`, `explain()` and `onClose()`, and the
   * members that createTeachForm needs.
   */
  open(object, source) {
    this.#selection?.source.onClose();
    const selection = (this.#selection = {
      source,
      previousFocus: document.activeElement,
      dot: h("i.dot"),
      title: h("h2.grow"),
      summary: h("p.muted"),
      measurements: h("dl"),
      assumptions: h("small"),
      teachForm: createTeachForm(object, source),
      explanation: h("div.stack"),
      explanationKey: "",
      explainedAtMs: -Infinity,
    });
    setChildren(
      this.element,
      h(
        "header",
        selection.dot,
        selection.title,
        h("small", source.description),
        createIconButton("close", "Close", () => this.close()),
      ),
      h("section.stack", selection.summary, selection.measurements, selection.assumptions),
      selection.teachForm.element,
      h("section.stack", h("h3.label", "Why this answer"), selection.explanation),
    );
    this.update(object);
    selection.teachForm.element.scrollIntoView({ block: "nearest" });
    selection.teachForm.focus();
  }

  close() {
    const selection = this.#selection;
    const hadFocus = this.element.contains(document.activeElement);
    this.#selection = null;
    setChildren(this.element, this.placeholder);
    selection?.source.onClose();
    if (hadFocus) selection?.previousFocus.focus();
  }

  /** Show the current state of the selected object; `object` is undefined if it is not in view. */
  update(object) {
    const { dot, title, summary, measurements, assumptions, teachForm } = this.#selection;
    measurements.classList.toggle("stale", !object);
    summary.classList.toggle("warning", !object);
    if (!object) {
      setText(summary, "It is out of view; these are its last values. You can still teach it.");
      return;
    }
    const { label, confidence, familiarity } = object;
    teachForm.update(object);
    dot.style.setProperty("--colour", getLabelColour(label));
    setText(title, label ?? "Unknown object");
    setText(
      summary,
      label === null
        ? "It is not like anything taught so far."
        : `${formatPercent(confidence)} confident · ${formatPercent(familiarity)} familiar`,
    );
    measurements.title = `Positions are x, y, z in the ${object.reference} axes`;
    setChildren(
      measurements,
      listMeasurements(object).map(([term, value]) => [h("dt", term), h("dd", value)]),
    );
    setText(assumptions, (object.assumed ?? []).map(capitalise).join(". "));
    assumptions.hidden = !assumptions.textContent;
    this.#updateExplanation(object);
  }

  /** Explaining a track costs a recognition, so it is repeated only for a new label or revision. */
  async #updateExplanation({ label }) {
    const selection = this.#selection;
    const key = String([label, state.revision]);
    const isThrottled = performance.now() < selection.explainedAtMs + MIN_EXPLAIN_INTERVAL_MS;
    if (selection.source.isLive && (key === selection.explanationKey || isThrottled)) return;
    [selection.explanationKey, selection.explainedAtMs] = [key, performance.now()];
    try {
      setChildren(selection.explanation, createExplanation(await selection.source.explain()));
    } catch (error) {
      selection.explanationKey = "";
      setChildren(selection.explanation, h("p.muted", capitalise(error.message)));
    }
  }
}
