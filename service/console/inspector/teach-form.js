// Teaching the selected object: one view, or several while the user rotates it.

import { getExampleThumbnailUrl } from "../lib/api.js";
import {
  createForm,
  createLabelInput,
  createThumbnail,
  h,
  reconcileChildren,
  setText,
} from "../lib/dom.js";
import {
  BACKGROUND_LABEL,
  formatCount,
  formatList,
  parseLabel,
  quoteLabel,
} from "../lib/format.js";
import { runAction, showChangeToast } from "../ui/actions.js";

const CAPTURE_DURATION_S = 6;
const PROGRESS_INTERVAL_MS = 400;
const MAX_ALTERNATIVE_COUNT = 2;
const STOP_REASONS = {
  track_lost: "Stopped early: the object left the view.",
  camera_down: "Stopped early: the camera went down.",
};

/** Summarise a result with the fields that the track teaching route returns. */
function describeTeachResult(label, result) {
  const { added_ids: addedIds, moved = [], rejected_count: rejectedCount } = result;
  const sentences = [];
  if (addedIds.length) {
    const target = label === BACKGROUND_LABEL ? "to ignore" : `of ${quoteLabel(label)}`;
    sentences.push(`Taught ${formatCount(addedIds.length, "view")} ${target}.`);
  }
  if (moved.length) {
    const origins = formatList(new Set(moved.map((move) => quoteLabel(move.from_label))));
    const views = formatCount(moved.length, "view");
    sentences.push(`Moved ${views} from ${origins} to ${quoteLabel(label)}.`);
  }
  if (!sentences.length) sentences.push("That view was taught already.");
  if (rejectedCount) {
    sentences.push(`Skipped ${formatCount(rejectedCount, "view")} that did not match it.`);
  }
  return [...sentences, STOP_REASONS[result.stop_reason]].filter(Boolean).join(" ");
}

/**
 * Create the form. `source.teach(label, durationS)` resolves to a result with `change_id` and the
 * fields of describeTeachResult. A live source also has `thumbnailUrl`, of the view that was
 * clicked, `fetchProgress()` and `stopCapture()`.
 */
export function createTeachForm(object, source) {
  const captureDurationS = source.isLive ? CAPTURE_DURATION_S : 0;
  const input = createLabelInput("");
  const title = h("h3.label");
  const shortcuts = h("div.row.wrap");
  const controls = h(
    "fieldset.stack",
    title,
    createForm(
      "form.row",
      () => teachLabel(parseLabel(input.value), captureDurationS),
      source.thumbnailUrl &&
        h("img.thumb.clicked-view", { src: source.thumbnailUrl, alt: "The view that you clicked" }),
      input,
      h("button.primary", { type: "submit" }, "Teach"),
    ),
    shortcuts,
  );
  const element = h("section.stack", controls);

  async function teachLabel(label, durationS) {
    controls.disabled = true;
    const teach = async () => {
      const request = source.teach(label, durationS);
      const result = await (durationS ? showCapture(label, request) : request);
      showChangeToast(describeTeachResult(label, result), result.change_id);
    };
    if (await runAction(teach, !durationS && "Teaching")) input.value = "";
    controls.disabled = false;
    if (document.activeElement === document.body) {
      element.closest("[tabindex]")?.focus({ preventScroll: true });
    }
  }

  /** Replace the controls with the views captured so far, until `request` settles. */
  async function showCapture(label, request) {
    const [thumbnails, viewCount] = [h("div.captured-views"), h("span.muted")];
    // `request` itself reports any error, and these two routes are 404 once it has finished.
    const ignoreError = () => {};
    const onclick = () => source.stopCapture().catch(ignoreError);
    const panel = h(
      "div.capture.stack",
      { role: "status" },
      h(
        "div.row",
        h("strong.grow", "Turn it slowly…"),
        viewCount,
        h("button.small", { onclick }, "Stop"),
      ),
      h("span.countdown", { "--duration": `${CAPTURE_DURATION_S}s` }),
      thumbnails,
    );
    const renderProgress = ({ example_ids: ids }) => {
      const create = (id) => createThumbnail(getExampleThumbnailUrl(label, id));
      reconcileChildren(thumbnails, ids, { create });
      setText(viewCount, formatCount(ids.length, "view"));
    };
    const timer = setInterval(
      () => source.fetchProgress().then(renderProgress, ignoreError),
      PROGRESS_INTERVAL_MS,
    );
    controls.replaceWith(panel);
    try {
      return await request;
    } finally {
      clearInterval(timer);
      panel.replaceWith(controls);
    }
  }

  /** Adapt the prompts and shortcuts to the object's current prediction. */
  function update({ label, candidates }) {
    if (controls.disabled) return;
    setText(title, label === null ? "Teach it" : "Wrong? Say what it is");
    input.placeholder = label === null ? "Type its name" : "Type the right name";
    // Buttons must not move under a pointer that is about to press one.
    if (shortcuts.matches(":hover") && shortcuts.dataset.label === String(label)) return;
    shortcuts.dataset.label = label;
    const alternatives = candidates
      .map((candidate) => candidate.label)
      .filter((other) => other !== label)
      .slice(0, MAX_ALTERNATIVE_COUNT)
      .sort();
    const buttons = [
      ...alternatives.map((other) => [`It is ${quoteLabel(other)}`, other, 0]),
      ["Ignore it", BACKGROUND_LABEL, 0],
    ];
    if (label !== null) {
      buttons.push([source.isLive ? "Right: add views" : "Right: add it", label, captureDurationS]);
    }
    reconcileChildren(shortcuts, buttons, {
      create: ([text, ...teachArguments]) =>
        h("button.small", { onclick: () => teachLabel(...teachArguments) }, h("span.clip", text)),
    });
  }

  update(object);
  return { element, update, focus: () => input.focus({ preventScroll: true }) };
}
