// The Live page: the list of classes, every camera, and the inspector.

import { Inspector } from "../inspector/inspector.js";
import { getClassThumbnailUrl } from "../lib/api.js";
import {
  createEmptyState,
  createIcon,
  createThumbnail,
  getById,
  h,
  reconcileChildren,
  setText,
} from "../lib/dom.js";
import { formatCount, formatLabel, getLabelColour } from "../lib/format.js";
import { getClassLink } from "../lib/routes.js";
import { CameraCard } from "./camera-card.js";
import { showDevicesDialog } from "./devices-dialog.js";
import * as strictnessSlider from "./strictness-slider.js";

const inspector = new Inspector(getById("inspector"), "Teach it something new", [
  "Click an object in the image. Unknown ones have a dashed amber outline.",
  "Type its name and press Enter.",
  "Turn it for a few seconds. From then on it is recognised.",
]);
const cardsByName = new Map();
const elementsInViewport = new WeakSet();
let isStreamingAllowed = false;

const createAttachButton = (selector) =>
  h(selector, { onclick: showDevicesDialog }, createIcon("plus"), "Attach a camera");
getById("camera-tools").append(createAttachButton("button.flat"));
getById("taught").parentElement.append(strictnessSlider.element);

const viewportObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    elementsInViewport[isIntersecting ? "add" : "delete"](target);
  }
  updateStreams();
});
document.addEventListener("visibilitychange", updateStreams);

/** Stream the cameras on screen, and the inspector's: on a phone it scrolls its camera away. */
function updateStreams() {
  for (const card of cardsByName.values()) {
    const isNeeded = elementsInViewport.has(card.element) || card.hasSelection;
    card.stream.setActive(isStreamingAllowed && !document.hidden && isNeeded);
  }
}

function createCameraCard(name) {
  const card = new CameraCard(name, inspector, () => queueMicrotask(updateStreams));
  cardsByName.set(name, card);
  viewportObserver.observe(card.element);
  return card.element;
}

function removeCameraCard(card) {
  cardsByName.delete(card.name);
  viewportObserver.unobserve(card.element);
  card.stream.setActive(false);
  if (card.hasSelection) inspector.close();
}

const createNoCameraCard = () =>
  h(
    "section.card",
    createEmptyState(
      "camera",
      "No camera is attached",
      createAttachButton("button.primary"),
      h("p", "Or start the service with one. The simulator, sim, needs no hardware."),
      h("pre", "rangesight devices\nrangesight serve MODEL --camera bench=realsense"),
      h("a.button", { href: "#/try" }, "Or try a frame from files"),
    ),
  );

const createClassItem = (info) =>
  h(
    "li",
    h(
      "a.item",
      { href: getClassLink(info.label), "--colour": getLabelColour(info.label) },
      createThumbnail(getClassThumbnailUrl(info)),
      h(
        "span.grow",
        h("strong", formatLabel(info.label)),
        h("small", formatCount(info.examples, "view")),
      ),
      h("i.dot"),
    ),
  );

function renderClasses(classes) {
  reconcileChildren(getById("taught"), classes, {
    getKey: ({ label, examples }) => `${examples} ${label}`,
    create: createClassItem,
  });
  setText(getById("taught-count"), String(classes.length));
  getById("taught-none").hidden = classes.length > 0;
}

function renderCameras(cameras) {
  const names = cameras.map(({ name }) => name);
  for (const card of cardsByName.values()) if (!names.includes(card.name)) removeCameraCard(card);
  reconcileChildren(getById("cameras"), names.length ? names : [null], {
    getKey: (name) => name,
    create: (name) => (name === null ? createNoCameraCard() : createCameraCard(name)),
  });
  getById("inspector").hidden = getById("camera-tools").hidden = !names.length;
  for (const status of cameras) cardsByName.get(status.name).update(status);
}

export function render({ connection, cameras, classes, model }, isVisible) {
  isStreamingAllowed = isVisible && connection !== "locked";
  if (isVisible && classes) {
    renderClasses(classes);
    renderCameras(cameras);
    strictnessSlider.render(model);
  }
  updateStreams();
}
