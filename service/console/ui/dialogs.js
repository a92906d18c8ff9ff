// Modal dialogs.

import { setToken, verifyToken } from "../lib/api.js";
import { createForm, h } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { showProgress } from "./progress.js";

const TEXT_INPUT = "input:not([type]), input[type=password]";

/**
 * Show a dialog that runs `onConfirm` when it is submitted. If that throws, the dialog stays open
 * and shows the error. Resolves to `{ result }` after success, or to null if it was cancelled.
 *
 * Cancelling while `onConfirm` runs calls `rollBack(result)` once it has finished. Without
 * `rollBack`, a running dialog cannot be cancelled.
 */
export function showDialog({
  title,
  description,
  fields = [],
  confirmText,
  progressText = "Working",
  isDestructive = false,
  isCancellable = true,
  onConfirm,
  rollBack,
}) {
  const errorText = h("p.error-text", { role: "alert" });
  const progress = h("div.stack");
  const confirmButton = h(
    isDestructive ? "button.danger" : "button.primary",
    { type: "submit" },
    confirmText,
  );
  const cancelButton = h("button", { onclick: () => dialog.close() }, "Cancel");
  let outcome = null;

  function setRunning(isRunning) {
    confirmButton.disabled = isRunning;
    cancelButton.disabled = isRunning && !rollBack;
  }

  async function submit() {
    setRunning(true);
    errorText.textContent = "";
    let result;
    try {
      result = await showProgress(progress, progressText, onConfirm());
    } catch (error) {
      errorText.textContent = capitalise(error.message);
      setRunning(false);
      dialog.querySelector(TEXT_INPUT)?.select();
      return;
    }
    if (!dialog.open) return rollBack?.(result);
    outcome = { result };
    dialog.close();
  }

  const form = createForm(
    "form.stack",
    submit,
    h("h2", title),
    description && h("p.muted", description),
    fields,
    errorText,
    progress,
    h("div.row.end", isCancellable && cancelButton, confirmButton),
  );
  const oncancel = (event) => cancelButton.disabled && event.preventDefault();
  const dialog = h("dialog", { "aria-label": title, oncancel }, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector(TEXT_INPUT)?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(outcome);
    };
  });
}

/** Ask for a token. The stored one is replaced only after the service has accepted the new one. */
export function showTokenDialog({ isCancellable }) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    "aria-label": "Token",
  });
  const persistCheckbox = h("input", { type: "checkbox" });
  return showDialog({
    title: "This service needs a token",
    description:
      "It is the RANGESIGHT_TOKEN that the service was started with, or its read-only token.",
    fields: [input, h("label.row", persistCheckbox, "Remember it on this device")],
    confirmText: "Connect",
    progressText: "Connecting",
    isCancellable,
    onConfirm: async () => {
      const token = input.value.trim();
      await verifyToken(token);
      setToken(token, persistCheckbox.checked);
    },
  });
}
