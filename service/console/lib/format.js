// Formatting of labels, numbers and times, and the colour of each class.

export const BACKGROUND_LABEL = "_none";
const BACKGROUND_NAME = "None of these";

export const formatLabel = (label) => (label === BACKGROUND_LABEL ? BACKGROUND_NAME : label);

/** Return the label that typed `text` means, normalised as the service does. Inverts formatLabel. */
export function parseLabel(text) {
  const label = text.normalize().trim();
  const isBackground = label.replace(/\s+/g, " ").toLowerCase() === BACKGROUND_NAME.toLowerCase();
  return isBackground ? BACKGROUND_LABEL : label;
}

export const quoteLabel = (label) => `“${formatLabel(label)}”`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
export const formatDistance = (metres) => (metres === null ? "" : `${metres.toFixed(2)} m`);
export const formatSize = (sizeM) =>
  `${sizeM.map((side) => (100 * side).toFixed(1)).join(" × ")} cm`;
export const formatPosition = (positionM) =>
  `${positionM.map((value) => value.toFixed(3).replace("-0.000", "0.000")).join(", ")} m`;
export const formatList = (items) => new Intl.ListFormat("en-GB").format(items);

/** Capitalise `text`, unless it starts with an identifier or file name such as `depth_scale`. */
export const capitalise = (text) =>
  /^(\w*[_.]\w|[fc][xy]\b)/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);

/** Format the time elapsed since the Unix time `timeS`. */
export function formatAge(timeS) {
  const minutes = Math.floor((Date.now() / 1000 - timeS) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}

const UNKNOWN_COLOUR = "#ffc14d";
const PALETTE = [
  "#6cc4ff",
  "#5fe3a1",
  "#ff8fb8",
  "#b9a2ff",
  "#c6ec62",
  "#5fe6e0",
  "#ff9580",
  "#ee9cff",
  "#8fa9ff",
  "#d9c7ad",
];
const coloursByLabel = new Map([[null, UNKNOWN_COLOUR]]);

/** Colours are assigned round-robin, so up to ten classes never share one. Null is unknown. */
export function getLabelColour(label) {
  if (!coloursByLabel.has(label)) {
    coloursByLabel.set(label, PALETTE[(coloursByLabel.size - 1) % PALETTE.length]);
  }
  return coloursByLabel.get(label);
}
