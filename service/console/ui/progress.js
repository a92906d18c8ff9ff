// A progress indicator for requests that take long enough to notice.

import { h, setText } from "../lib/dom.js";

const SHOW_DELAY_MS = 300;
const UPDATE_INTERVAL_MS = 100;

/** Until `promise` settles, show `text`, a bar and the elapsed seconds in `parent`. */
export async function showProgress(parent, text, promise) {
  const startMs = performance.now();
  const elapsed = h("small", { "aria-hidden": true });
  const indicator = h(
    "div.progress",
    { role: "status" },
    h("div.row", h("span.grow", `${text}…`), elapsed),
    h("span.progress-bar", { role: "progressbar", "aria-label": text }),
  );
  const timer = setInterval(() => {
    const elapsedMs = performance.now() - startMs;
    if (elapsedMs > SHOW_DELAY_MS && !indicator.parentNode) parent.append(indicator);
    setText(elapsed, elapsedMs < 1000 ? "" : `${Math.floor(elapsedMs / 1000)} s`);
  }, UPDATE_INTERVAL_MS);
  try {
    return await promise;
  } finally {
    clearInterval(timer);
    indicator.remove();
  }
}
