// The service's state, polled while the tab is visible.

import { fetchJson } from "./api.js";

const POLL_INTERVAL_MS = 2000;
const RETRY_INTERVAL_MS = 1000;
// Listing the cameras waits for no other work, so a longer delay means a stalled service or link.
const STALL_TIMEOUT_MS = 2500;

/**
 * `connection` is connecting, online, stalled, loading, locked or offline. The other fields are
 * null until their first response.
 */
export const state = {
  connection: "connecting",
  errorMessage: "",
  cameras: null,
  classes: null,
  inbox: null,
  model: null,
  revision: null,
};

const listeners = [];
let pollTimer;
let pendingPoll = Promise.resolve();

export const subscribe = (listener) => listeners.push(listener);

/** Poll now. Polls run one at a time, so that an older response never overwrites a newer one. */
export function refreshState() {
  pendingPoll = pendingPoll.then(pollService, pollService);
  return pendingPoll;
}

function updateState(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener(state);
}

async function pollService() {
  clearTimeout(pollTimer);
  let changes;
  try {
    changes = { ...(await fetchState()), connection: "online", errorMessage: "" };
  } catch (error) {
    const connection = { 401: "locked", 503: "loading" }[error.status] ?? "offline";
    changes = { connection, errorMessage: error.message };
  }
  if (!document.hidden && changes.connection !== "locked") {
    const isOnline = changes.connection === "online";
    pollTimer = setTimeout(refreshState, isOnline ? POLL_INTERVAL_MS : RETRY_INTERVAL_MS);
  }
  updateState(changes);
}

async function fetchState() {
  const stallTimer = setTimeout(
    () => updateState({ connection: "stalled", errorMessage: "the service is not responding" }),
    STALL_TIMEOUT_MS,
  );
  const [{ cameras }, { groups: inbox, revision }] = await Promise.all([
    fetchJson("v1/cameras").finally(() => clearTimeout(stallTimer)),
    fetchJson("v1/inbox"),
  ]);
  if (state.connection === "online" && revision === state.revision) return { cameras, inbox };
  const [{ classes }, model] = await Promise.all([fetchJson("v1/classes"), fetchJson("v1/model")]);
  return { cameras, inbox, classes, model, revision };
}

document.addEventListener("visibilitychange", () => document.hidden || refreshState());
