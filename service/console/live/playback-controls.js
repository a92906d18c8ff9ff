// Pausing a recording, and changing its speed.

import { callApi } from "../lib/api.js";
import { createIcon, h, reconcileChildren, setChildren } from "../lib/dom.js";
import { runAction } from "../ui/actions.js";

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4];

/** Returns `element`, and `update(playback)`, which takes null unless the source is a recording. */
export function createPlaybackControls(cameraRoute) {
  let current = null;
  const pauseButton = h("button.square", {
    onclick: () => setPlayback({ paused: !current.paused }),
  });
  const speedSelect = h("select", {
    "aria-label": "Playback speed",
    onchange: () => setPlayback({ speed: Number(speedSelect.value) }),
  });
  const element = h("div.row.playback", { hidden: true }, pauseButton, speedSelect);

  async function setPlayback(changes) {
    await runAction(async () => {
      current = await callApi("PATCH", `${cameraRoute}/playback`, changes);
    });
    render();
  }

  function render() {
    element.hidden = !current;
    if (!current) return;
    pauseButton.title = pauseButton.ariaLabel = current.paused ? "Play" : "Pause";
    setChildren(pauseButton, createIcon(current.paused ? "play" : "pause"));
    const speeds = [...new Set([...SPEEDS, current.speed])].sort((a, b) => a - b);
    reconcileChildren(speedSelect, speeds, {
      create: (speed) => h("option", { value: speed }, `${speed}×`),
    });
    speedSelect.value = current.speed;
  }

  function update(playback) {
    if (JSON.stringify(playback) === JSON.stringify(current)) return;
    current = playback;
    render();
  }

  return { element, update };
}
