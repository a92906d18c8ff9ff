// The Classes page: every class with its statistics, and the model's recent changes.

import { buildUrl, getClassThumbnailUrl } from "../lib/api.js";
import {
  createEmptyState,
  createIcon,
  createThumbnail,
  getById,
  h,
  reconcileChildren,
  setChildren,
  setText,
} from "../lib/dom.js";
import { formatCount, formatLabel, formatPercent } from "../lib/format.js";
import { getClassLink, getCurrentRoute } from "../lib/routes.js";
import { state } from "../lib/store.js";
import * as changeHistory from "./change-history.js";
import { mountClassDetail } from "./class-detail.js";
import { showMeshDialog, showModelUploadDialog } from "./upload-dialogs.js";

const summary = h("p.muted");
const downloadLink = h("a.button", { download: "" }, createIcon("download"), "Download the model");
const searchInput = h("input", {
  type: "search",
  placeholder: "Find a class",
  "aria-label": "Find a class",
  oninput: () => render(state, true),
});
const classList = h("ul");
const detailCard = h("section.card.detail");
const columns = h(
  "div.columns",
  { hidden: true },
  h("section.card.class-list", h("header", searchInput), classList),
  detailCard,
);
const emptyCard = h(
  "section.card",
  { hidden: true },
  createEmptyState(
    "box",
    "Nothing is taught yet",
    h(
      "p",
      "Click an object in the live view and name it. Or stop the service, and teach a directory that has a subdirectory for each class.",
    ),
    h("pre", "rangesight teach MODEL DIRECTORY"),
    h("a.button.primary", { href: "#/live" }, "Go to the live view"),
  ),
);
setChildren(
  getById("page-classes"),
  h(
    "header.heading",
    h("div.grow", h("h1", "Classes"), summary),
    h("button", { onclick: () => showMeshDialog() }, createIcon("box"), "Teach from a mesh"),
    h("button", { onclick: showModelUploadDialog }, createIcon("upload"), "Upload a model"),
    downloadLink,
  ),
  columns,
  emptyCard,
  changeHistory.element,
);
let classDetail = null;

function updateClassLink(link, info) {
  const infoJson = JSON.stringify(info);
  if (link.dataset.info === infoJson) return;
  link.dataset.info = infoJson;
  const accuracy = info.accuracy === null ? "" : ` · ${formatPercent(info.accuracy)} right`;
  const isConfused = info.confused_with.length > 0;
  setChildren(
    link,
    createThumbnail(getClassThumbnailUrl(info)),
    h(
      "span.grow",
      h("strong", formatLabel(info.label)),
      h("small", formatCount(info.examples, "view") + accuracy),
    ),
    (isConfused || info.needs_views) && h("span.badge", isConfused ? "confused" : "needs views"),
  );
}

export function render({ classes, model, revision }, isVisible) {
  if (!isVisible || !classes) return;
  const counts = [
    formatCount(model.classes, "class", "classes"),
    formatCount(model.examples, "view"),
  ];
  setText(summary, [model.name, ...counts, `revision ${model.revision}`].join(" · "));
  downloadLink.href = buildUrl("v1/model/file");
  columns.hidden = !classes.length;
  emptyCard.hidden = classes.length > 0;
  changeHistory.render(revision);

  const selected = classes.find(({ label }) => label === getCurrentRoute().label) ?? classes[0];
  const query = searchInput.value.trim().toLowerCase();
  const matches = classes.filter(({ label }) => formatLabel(label).toLowerCase().includes(query));
  reconcileChildren(classList, matches, {
    getKey: ({ label }) => label,
    create: ({ label }) => h("li", h("a.item", { href: getClassLink(label) })),
    update: ({ firstChild: link }, info) => {
      link.ariaCurrent = info === selected;
      updateClassLink(link, info);
    },
  });
  if (classDetail?.label !== selected?.label) {
    classDetail = selected && mountClassDetail(detailCard, selected.label);
  }
  classDetail?.update(selected, revision);
}
