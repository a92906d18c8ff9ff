// The entry point: page routing, the top bar and the connection state.

import * as classesPage from "./classes/page.js";
import { isMeshFile, showMeshDialog } from "./classes/upload-dialogs.js";
import * as historyPage from "./history/page.js";
import * as inboxPage from "./inbox/page.js";
import { getToken, setToken, verifyToken } from "./lib/api.js";
import {
  createIconButton,
  getById,
  h,
  reconcileChildren,
  setChildren,
  setText,
} from "./lib/dom.js";
import { BACKGROUND_LABEL, capitalise, formatLabel } from "./lib/format.js";
import { getCurrentRoute } from "./lib/routes.js";
import { refreshState, state, subscribe } from "./lib/store.js";
import * as livePage from "./live/page.js";
import { showError } from "./ui/actions.js";
import { showTokenDialog } from "./ui/dialogs.js";
import * as uploadPage from "./upload/page.js";

/** Each page exports `render(state, isVisible)`. */
const PAGES = new Map([
  ["live", livePage],
  ["classes", classesPage],
  ["inbox", inboxPage],
  ["history", historyPage],
  ["try", uploadPage],
]);
const THEME_KEY = "rangesight.theme";

const connectionBadge = h("span.state");
const signOutButton = h("button.flat", { hidden: true, onclick: signOut }, "Sign out");
let isTokenDialogOpen = false;

function renderPages() {
  const { page } = getCurrentRoute();
  const currentName = PAGES.has(page) ? page : "live";
  for (const [name, { render }] of PAGES) {
    const isVisible = name === currentName;
    getById(`page-${name}`).hidden = !isVisible;
    document.querySelector(`nav a[href="#/${name}"]`).ariaCurrent = isVisible ? "page" : null;
    render(state, isVisible);
  }
}

function renderTopBar() {
  setText(connectionBadge, (connectionBadge.dataset.state = state.connection));
  signOutButton.hidden = !getToken();
  const banner = getById("banner");
  banner.hidden = !["offline", "loading", "stalled"].includes(state.connection);
  setText(banner, banner.hidden ? "" : `${capitalise(state.errorMessage)}. Trying again…`);
  setText(getById("inbox-count"), String(state.inbox?.length ?? 0));
  getById("inbox-count").hidden = !state.inbox?.length;
}

function renderLabelSuggestions() {
  const labels = new Set([...(state.classes ?? []).map(({ label }) => label), BACKGROUND_LABEL]);
  reconcileChildren(getById("labels"), [...labels], {
    create: (label) => h("option", { value: formatLabel(label) }),
  });
}

async function requestTokenIfLocked() {
  if (state.connection !== "locked" || isTokenDialogOpen) return;
  isTokenDialogOpen = true;
  await showTokenDialog({ isCancellable: false });
  isTokenDialogOpen = false;
  refreshState();
}

function signOut() {
  setToken(null);
  location.reload();
}

/** Store a valid token from the URL, and remove it from the address bar and the history. */
async function readTokenFromUrl() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  history.replaceState(null, "", location.pathname + location.hash);
  try {
    await verifyToken(token);
    if (token !== getToken()) setToken(token);
  } catch (error) {
    showError(error);
  }
}

/** Files may be dropped on any page: one mesh to teach it, or a frame's files to try them. */
function handleDragEvent(event) {
  // A file input handles its own drops.
  if (!event.dataTransfer.types.includes("Files") || event.target.type === "file") return;
  event.preventDefault();
  const isAccepted = !document.querySelector("dialog");
  document.body.classList.toggle("dropping", isAccepted && event.type === "dragover");
  if (!isAccepted || event.type !== "drop") return;
  const files = [...event.dataTransfer.files];
  if (files.length === 1 && isMeshFile(files[0])) showMeshDialog(files[0]);
  else uploadPage.addFiles(files);
}

function toggleTheme() {
  const isSystemDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (localStorage.getItem(THEME_KEY)) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, isSystemDark ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

applyTheme();
setChildren(
  getById("tools"),
  connectionBadge,
  h("a.button.flat", { href: "docs" }, "API"),
  signOutButton,
  createIconButton("theme", "Light or dark", toggleTheme),
);
for (const listener of [renderTopBar, renderLabelSuggestions, renderPages, requestTokenIfLocked]) {
  subscribe(listener);
}
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, handleDragEvent);
addEventListener("hashchange", renderPages);
renderTopBar();
renderPages();
readTokenFromUrl().then(refreshState);
