// A canvas with a frame and its objects, on which the user selects an object or a rectangle.

import { h } from "../lib/dom.js";
import { drawRectangle, drawScene } from "./overlay.js";

const MIN_RECTANGLE_SIDE_PX = 3;
const MAX_PIXEL_RATIO = 2;
const KEY_STEPS_PER_WIDTH = 40;
const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Viewer {
  /** The objects that are drawn, each with a `key` and the number of its `frame`. */
  objects = [];
  #bitmap = null;
  #size = [3, 4];
  #volumes = [];
  #hitTargets = [];
  #selectedKey = null;
  #hoveredKey = null;
  #rectangleRequest = null;

  /** `onSelect(key)` receives null for a click on the background. */
  constructor(description, onSelect) {
    this.canvas = h("canvas", {
      role: "img",
      tabIndex: -1,
      "aria-label": description,
      onclick: (event) => this.#rectangleRequest || onSelect(this.#findKeyAt(event)),
      onpointerdown: (event) => this.#rectangleRequest && this.#startDrag(event),
      onpointermove: (event) => this.#handlePointerMove(event),
      onpointerup: () => this.#rectangleRequest?.start && this.#finishRectangle(),
      onpointerleave: () => this.setHoveredKey(null),
      onkeydown: (event) => this.#rectangleRequest && this.#handleRectangleKey(event),
    });
    this.context = this.canvas.getContext("2d", { alpha: false });
    new ResizeObserver(() => this.#draw()).observe(this.canvas);
  }

  /** Show a preview. An object's `key` is its track id or, in a posted frame, its box. */
  setFrame(bitmap, { frame, size, objects }, volumes = []) {
    this.#bitmap?.close();
    if (String(size) !== String(this.#size)) {
      this.canvas.style.setProperty("--aspect", size[1] / size[0]);
    }
    [this.#bitmap, this.#size, this.#volumes] = [bitmap, size, volumes];
    this.objects = objects.map((object) => ({
      ...object,
      frame,
      key: object.track ?? String(object.box),
    }));
    this.#draw();
  }

  clearObjects() {
    this.objects = [];
    this.#draw();
  }

  findObject(key) {
    return this.objects.find((object) => object.key === key);
  }

  get selectedKey() {
    return this.#selectedKey;
  }

  set selectedKey(key) {
    this.#selectedKey = key;
    this.#draw();
  }

  setHoveredKey(key) {
    if (key === this.#hoveredKey) return;
    this.#hoveredKey = key;
    this.canvas.classList.toggle("hovering", key !== null);
    this.#draw();
  }

  /** Resolves to the box that the user draws, in depth pixels, or to null if they cancel. */
  requestRectangle() {
    this.endRectangleRequest();
    this.canvas.classList.add("drawing");
    this.canvas.focus();
    return new Promise((resolve) => (this.#rectangleRequest = { resolve, start: null, box: null }));
  }

  endRectangleRequest(box = null) {
    const request = this.#rectangleRequest;
    this.canvas.classList.remove("drawing");
    // Deferred past the click event that ends a drag, which must not select an object.
    setTimeout(() => {
      if (this.#rectangleRequest === request) this.#rectangleRequest = null;
      request?.resolve(box);
      this.#draw();
    });
  }

  get #scale() {
    return this.canvas.clientWidth / this.#size[1];
  }

  #draw() {
    const { canvas, context } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!this.#bitmap || !width) return;
    const pixelRatio = Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
    const bufferSize = [Math.round(width * pixelRatio), Math.round(height * pixelRatio)];
    if (canvas.width !== bufferSize[0] || canvas.height !== bufferSize[1]) {
      [canvas.width, canvas.height] = bufferSize;
    }
    context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
    context.drawImage(this.#bitmap, 0, 0, width, height);
    this.#hitTargets = drawScene(context, {
      objects: this.objects,
      volumes: this.#volumes,
      scale: this.#scale,
      size: { width, height },
      highlightedKeys: [this.#selectedKey, this.#hoveredKey],
    });
    const box = this.#rectangleRequest?.box;
    if (box) drawRectangle(context, box, this.#scale);
    context.resetTransform();
  }

  /** Hit-test tags, then outlines, then bounding boxes. */
  #findKeyAt({ offsetX: x, offsetY: y }) {
    const isInside = (left, top, right, bottom) =>
      left <= x && x <= right && top <= y && y <= bottom;
    const hitTests = [
      ({ tag }) => tag && isInside(tag.left, tag.top, tag.right, tag.bottom),
      ({ path }) => this.context.isPointInPath(path, x, y),
      ({ object }) => isInside(...object.box.map((side) => side * this.#scale)),
    ];
    const target = hitTests.map((hitTest) => this.#hitTargets.find(hitTest)).find(Boolean);
    return target?.object.key ?? null;
  }

  #getDepthPixel({ offsetX, offsetY }) {
    return [offsetX / this.#scale, offsetY / this.#scale];
  }

  #setRectangle([x0, y0], [x1, y1]) {
    const sides = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    this.#rectangleRequest.box = sides.map((side, index) =>
      Math.round(Math.min(Math.max(side, 0), this.#size[1 - (index % 2)])),
    );
    this.#draw();
  }

  #startDrag(event) {
    this.canvas.setPointerCapture(event.pointerId);
    const start = (this.#rectangleRequest.start = this.#getDepthPixel(event));
    this.#setRectangle(start, start);
  }

  #handlePointerMove(event) {
    const request = this.#rectangleRequest;
    if (!request) this.setHoveredKey(this.#findKeyAt(event));
    else if (request.start) this.#setRectangle(request.start, this.#getDepthPixel(event));
  }

  #finishRectangle() {
    const { box } = this.#rectangleRequest;
    const [left, top, right, bottom] = box;
    this.#rectangleRequest.start = null;
    if (Math.min(right - left, bottom - top) >= MIN_RECTANGLE_SIDE_PX) {
      this.endRectangleRequest(box);
    }
  }

  /** Arrow keys move the rectangle or, with Shift, its bottom right corner. Enter accepts it. */
  #handleRectangleKey(event) {
    if (event.key === "Escape") return this.endRectangleRequest();
    if (event.key !== "Enter" && !(event.key in ARROW_KEYS)) return;
    event.preventDefault();
    const [height, width] = this.#size;
    const stepPx = Math.ceil(width / KEY_STEPS_PER_WIDTH);
    const [dx, dy] = (ARROW_KEYS[event.key] ?? [0, 0]).map((direction) => direction * stepPx);
    const defaultBox = [width / 3, height / 3, (2 * width) / 3, (2 * height) / 3];
    const [left, top, right, bottom] = this.#rectangleRequest.box ?? defaultBox;
    const topLeft = event.shiftKey ? [left, top] : [left + dx, top + dy];
    this.#setRectangle(topLeft, [right + dx, bottom + dy]);
    if (event.key === "Enter") this.#finishRectangle();
  }
}
