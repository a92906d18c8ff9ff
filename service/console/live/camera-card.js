// One camera: its preview, its status and the objects in view.

import { buildUrl, callApi, encodeRoute, fetchJson } from "../lib/api.js";
import {
  createEmptyState,
  createIcon,
  createIconButton,
  h,
  setChildren,
  setText,
} from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { runAction } from "../ui/actions.js";
import { showDialog } from "../ui/dialogs.js";
import { Viewer } from "../viewer/viewer.js";
import { createLayerSelector, createPoseToggle, renderChips } from "../viewer/widgets.js";
import { createPlaybackControls } from "./playback-controls.js";
import { PreviewStream } from "./preview-stream.js";
import { createZoneEditor } from "./zone-editor.js";

// Text that changed with every frame would be unreadable.
const TEXT_INTERVAL_MS = 400;
const RATE_WINDOW_MS = 3000;

export class CameraCard {
  #rateSamples = [];
  #textUpdatedAtMs = -Infinity;
  #noticeKey = "";
  #stateBadge = h("span.state");
  #rate = h("span.metric", { title: "Frames recognised each second" });
  #delay = h("span.metric", { title: "From capture to result" });
  #notice = h("div.notice");
  #chips = h("div.row.grow.chips", { role: "group", "aria-label": "Objects in view" });
  #assumptions = h("p.note", { hidden: true });
  #detachButton = createIconButton("trash", "Detach", () => runAction(() => this.#detach()));
  #route;
  #playback;
  #zoneEditor;

  /** `onSelectionChange()` is called after an object of this camera is selected or deselected. */
  constructor(name, inspector, onSelectionChange) {
    Object.assign(this, { name, inspector, onSelectionChange });
    this.#route = encodeRoute`v1/cameras/${name}`;
    this.viewer = new Viewer(`Live view of ${name}`, (track) => this.#selectTrack(track));
    this.stream = new PreviewStream(name, {
      onPreview: (preview) => this.#renderPreview(preview),
      onStall: () =>
        this.#renderOutage("stalled", "warning", "The service is not responding", "Waiting…"),
      onDisconnect: () =>
        this.#renderOutage("reconnecting", "warning", "No image from the service", "Trying again…"),
    });
    const viewport = h("div.viewport", this.viewer.canvas, this.#notice);
    this.#playback = createPlaybackControls(this.#route);
    this.#zoneEditor = createZoneEditor(this.#route, this.viewer, viewport);
    const zonesButton = h("button", { "aria-expanded": false }, createIcon("box"), "Zones");
    zonesButton.onclick = () => (zonesButton.ariaExpanded = this.#zoneEditor.toggle());
    this.element = h(
      "section.card.camera",
      { "aria-label": `Camera ${name}` },
      h(
        "header",
        h("h2", name),
        this.#stateBadge,
        this.#rate,
        this.#delay,
        h("span.grow"),
        createLayerSelector((layer) => (this.stream.layer = layer)),
        this.#detachButton,
      ),
      viewport,
      h(
        "footer",
        this.#chips,
        this.#playback.element,
        createPoseToggle((isPressed) => this.stream.setPoseRequested(isPressed)),
        zonesButton,
      ),
      this.#assumptions,
      this.#zoneEditor.element,
    );
    this.#renderState("connecting", "camera", "Connecting…");
  }

  get hasSelection() {
    return this.viewer.selectedKey !== null;
  }

  /** Apply the camera's polled status. */
  update(status) {
    this.#playback.update(status.playback);
    this.#zoneEditor.update(status);
    this.#detachButton.hidden = !status.detachable;
  }

  #detach() {
    return showDialog({
      title: `Detach “${this.name}”?`,
      description: "The service stops reading it, and releases the device.",
      confirmText: "Detach",
      progressText: "Detaching",
      isDestructive: true,
      onConfirm: () => callApi("DELETE", this.#route),
    });
  }

  #renderPreview({ header: { status, still, volumes }, bitmap }) {
    if (!still) {
      const cause = status.problem ? capitalise(status.problem) : `Opening ${status.source}.`;
      if (status.state === "down") {
        const advice = "The image returns by itself when the camera does.";
        this.#renderOutage("down", "warning", "The camera is down", cause, advice);
      } else this.#renderOutage("starting", "camera", "Waiting for the first frame", cause);
      return;
    }
    this.#renderState(status.playback?.paused ? "paused" : status.state);
    this.viewer.setFrame(bitmap, still, volumes);
    if (performance.now() - this.#textUpdatedAtMs < TEXT_INTERVAL_MS) return;
    this.#textUpdatedAtMs = performance.now();
    this.#renderMetrics(status);
    this.#renderObjects();
    setText(this.#assumptions, still.assumed.map(capitalise).join(". "));
    this.#assumptions.hidden = !still.assumed.length;
  }

  /** Cover the image with a notice, and show no object or metric as current. */
  #renderOutage(...notice) {
    this.#renderState(...notice);
    this.#rateSamples = [];
    this.viewer.clearObjects();
    this.#renderObjects();
    for (const metric of [this.#rate, this.#delay]) setText(metric, "");
  }

  #renderState(state, iconName, title, ...lines) {
    const noticeKey = String([state, title, lines]);
    if (noticeKey === this.#noticeKey) return;
    this.#noticeKey = noticeKey;
    this.#stateBadge.textContent = this.#stateBadge.dataset.state = state;
    this.#notice.hidden = !title;
    const paragraphs = lines.map((line) => h("p", line));
    setChildren(this.#notice, title && createEmptyState(iconName, title, paragraphs));
  }

  #renderMetrics({ frames, dropped, fps, delay_s: delayS }) {
    const sample = { timeMs: performance.now(), resultCount: frames - dropped };
    this.#rateSamples = [...this.#rateSamples, sample].filter(
      ({ timeMs }) => timeMs > sample.timeMs - RATE_WINDOW_MS,
    );
    const [oldest] = this.#rateSamples;
    const rate =
      (1000 * (sample.resultCount - oldest.resultCount)) / (sample.timeMs - oldest.timeMs);
    if (rate >= 0) {
      setText(this.#rate, `${Math.min(rate, fps || rate).toFixed(rate < 9.5 ? 1 : 0)} fps`);
    }
    setText(this.#delay, delayS === null ? "" : `${Math.round(1000 * delayS)} ms delay`);
  }

  #renderObjects() {
    renderChips(this.#chips, this.viewer, (track) => this.#selectTrack(track));
    if (this.hasSelection) this.inspector.update(this.viewer.findObject(this.viewer.selectedKey));
  }

  #selectTrack(track) {
    const object = this.viewer.findObject(track);
    if (!object) return this.inspector.close();
    const route = `${this.#route}/tracks/${track}`;
    const { frame } = object;
    // Explaining the clicked frame also makes the service retain that view for teaching.
    let query = `?frame=${frame}`;
    this.inspector.open(object, {
      description: `${this.name} · track ${track}`,
      isLive: true,
      thumbnailUrl: buildUrl(`${route}/thumbnail`, { frame }),
      explain: () => {
        const request = fetchJson(route + query);
        query = "";
        return request;
      },
      teach: (label, seconds) => callApi("POST", `${route}/teach`, { label, seconds, frame }),
      fetchProgress: () => fetchJson(`${route}/teach`),
      stopCapture: () => callApi("DELETE", `${route}/teach`),
      onClose: () => this.#setSelectedTrack(null),
    });
    this.#setSelectedTrack(track);
  }

  #setSelectedTrack(track) {
    this.viewer.selectedKey = track;
    this.#renderObjects();
    this.onSelectionChange();
  }
}
