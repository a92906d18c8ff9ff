// One camera's previews over a WebSocket. The next is requested only after the last was drawn, so
// a slow connection adds no latency and an inactive stream costs the service nothing.

import { buildUrl, decodePreviewMessage, encodeRoute } from "../lib/api.js";

const RETRY_DELAY_MS = 1000;
// The service answers within half a second plus an encoding cooldown of at most one second.
const STALL_TIMEOUT_MS = 2000;
const RECONNECT_TIMEOUT_MS = 10_000;

export class PreviewStream {
  layer = "image";
  #socket = null;
  #timers = [];
  #isActive = false;
  #isPoseRequested = false;

  /** `handlers` has `onPreview({ header, bitmap })`, `onStall()` and `onDisconnect()`. */
  constructor(cameraName, handlers) {
    this.cameraName = cameraName;
    this.handlers = handlers;
  }

  setActive(isActive) {
    if (isActive === this.#isActive) return;
    this.#isActive = isActive;
    if (isActive) this.#connect();
    else this.#disconnect();
  }

  setPoseRequested(isRequested) {
    this.#isPoseRequested = isRequested;
    if (!this.#isActive) return;
    this.#disconnect();
    this.#connect();
  }

  #connect() {
    const url = buildUrl(encodeRoute`v1/cameras/${this.cameraName}/view`, {
      pose: this.#isPoseRequested,
    });
    const socket = (this.#socket = new WebSocket(url.replace(/^http/, "ws")));
    const requestPreview = () => {
      if (socket !== this.#socket) return;
      socket.send(this.layer);
      this.#restartTimeouts();
    };
    this.#restartTimeouts();
    socket.binaryType = "arraybuffer";
    socket.onopen = requestPreview;
    socket.onclose = () => socket === this.#socket && this.#reconnect();
    socket.onmessage = async ({ data }) => {
      const preview = await decodePreviewMessage(data);
      if (socket !== this.#socket) return preview.bitmap?.close();
      // Previews are shared, so they have poses whenever any client requests them.
      for (const object of this.#isPoseRequested ? [] : (preview.header.still?.objects ?? [])) {
        object.pose = object.pick = object.projected_pose = null;
      }
      this.handlers.onPreview(preview);
      requestPreview();
    };
  }

  #disconnect() {
    this.#timers.forEach(clearTimeout);
    this.#socket?.close();
    this.#socket = null;
  }

  #reconnect() {
    this.#disconnect();
    this.handlers.onDisconnect();
    this.#timers = [setTimeout(() => this.#connect(), RETRY_DELAY_MS)];
  }

  #restartTimeouts() {
    this.#timers.forEach(clearTimeout);
    this.#timers = [
      setTimeout(this.handlers.onStall, STALL_TIMEOUT_MS),
      setTimeout(() => this.#reconnect(), RECONNECT_TIMEOUT_MS),
    ];
  }
}
