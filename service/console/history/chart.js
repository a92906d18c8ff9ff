// A stacked bar chart of counts over time.

import { h } from "../lib/dom.js";
import { getLabelColour } from "../lib/format.js";

const MAX_TICK_COUNT = 6;

/** Return the smallest of 2, 4, 6, 8 or 10 times a power of ten that is at least `value`. */
function roundUpAxisLimit(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return 2 * magnitude * Math.max(1, Math.ceil(value / (2 * magnitude)));
}

export const sumValues = (values) => [...values].reduce((sum, value) => sum + value, 0);

/**
 * `intervals` are `{ name, tick, counts }` in time order, where `counts` is a Map by label.
 * `labels` sets the stacking order; null is the unknown objects.
 */
export function createChart(intervals, labels) {
  const limit = roundUpAxisLimit(
    Math.max(...intervals.map(({ counts }) => sumValues(counts.values()))),
  );
  const tickStep = Math.ceil(intervals.length / MAX_TICK_COUNT);
  const createColumn = ({ name, tick, counts }, index) => {
    const presentLabels = labels.filter((label) => counts.has(label));
    const lines = presentLabels.map((label) => `${label ?? "unknown"}: ${counts.get(label)}`);
    const segments = presentLabels.map((label) =>
      h("i", { "--colour": getLabelColour(label), "--fraction": counts.get(label) / limit }),
    );
    const tickLabel = index % tickStep === 0 && h("small", tick);
    return h("div.column", { title: [name, ...lines].join("\n") }, segments, tickLabel);
  };
  const axisLabels = [limit, limit / 2, 0].map((value) => h("small", value.toLocaleString("en")));
  return h(
    "div.chart",
    { role: "img", "aria-label": "Objects counted over time, by class" },
    h("div.axis", axisLabels),
    h("div.plot", intervals.map(createColumn)),
  );
}
