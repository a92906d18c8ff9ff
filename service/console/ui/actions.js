// Running a user's action, and reporting its outcome in a toast that can undo it.

import { callApi } from "../lib/api.js";
import { blockPointer, createIconButton, getById, h } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { refreshState } from "../lib/store.js";
import { showDialog, showTokenDialog } from "./dialogs.js";
import { showProgress } from "./progress.js";

const TOAST_DURATION_MS = 9000;
const MAX_TOAST_COUNT = 3;

/** `action`, if given, is `{ text, run }` and becomes a button. */
export function showToast(text, { action, isError = false } = {}) {
  const container = getById("toasts");
  const removeToast = () => {
    if (toast.isConnected) blockPointer(container);
    toast.remove();
  };
  const onclick = () => {
    removeToast();
    runAction(action.run, action.progressText);
  };
  const toast = h(
    isError ? "div.toast.error" : "div.toast",
    h("span", text),
    action && h("button.flat", { onclick }, action.text),
    createIconButton("close", "Dismiss message", removeToast),
  );
  container.append(toast);
  const toasts = container.querySelectorAll(".toast");
  if (toasts.length > MAX_TOAST_COUNT) toasts[0].remove();
  setTimeout(() => toast.matches(":hover, :focus-within") || removeToast(), TOAST_DURATION_MS);
}

export function showError(error) {
  const run = () => showTokenDialog({ isCancellable: true });
  const action = error.status === 403 && { text: "Use another token", run };
  showToast(capitalise(error.message), { action, isError: true });
}

/**
 * Run `action`, show its error if it throws, and refresh the state. Resolves to whether it
 * succeeded. `progressText`, if given, is shown while it runs.
 */
export async function runAction(action, progressText) {
  try {
    await (progressText ? showProgress(getById("toasts"), progressText, action()) : action());
    return true;
  } catch (error) {
    showError(error);
    return false;
  } finally {
    await refreshState();
  }
}

export const createUndoAction = (run) => ({ text: "Undo", progressText: "Undoing", run });

/** Revert one change of the model's history, and never a later one by someone else. */
const undoChange = (changeId) => callApi("POST", `v1/model/undo?change_id=${changeId}`);

/** Show `text` with a button that undoes `changeId`, which is null if nothing changed. */
export function showChangeToast(text, changeId) {
  showToast(text, { action: changeId !== null && createUndoAction(() => undoChange(changeId)) });
}

/**
 * Show a dialog whose `onConfirm` changes the model and resolves to a response with `change_id`.
 * Cancelling it, even while the request runs, leaves the model as it was. `describeResult` returns
 * the toast's text. Resolves to the response, or to undefined if it was cancelled.
 */
export async function showChangeDialog({ describeResult, ...options }) {
  const rollBack = ({ change_id: changeId }) =>
    runAction(async () => {
      if (changeId !== null) await undoChange(changeId);
      showToast("Cancelled: the model is as it was.");
    }, "Cancelling");
  const outcome = await showDialog({ ...options, rollBack });
  if (!outcome) return;
  showChangeToast(describeResult(outcome.result), outcome.result.change_id);
  await refreshState();
  return outcome.result;
}
