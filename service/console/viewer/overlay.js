// Drawing over the image. `scale` is CSS pixels per depth pixel.

import { formatDistance, formatPercent, getLabelColour } from "../lib/format.js";

const FONT_FAMILY = getComputedStyle(document.documentElement).fontFamily;
const NAME_FONT = `600 13px ${FONT_FAMILY}`;
const DETAILS_FONT = `12px ${FONT_FAMILY}`;
const TAG_PADDING_PX = 8;
const TAG_MARGIN_PX = 4;
const TAG_HEIGHT_PX = 24;
const MAX_NAME_LENGTH = 28;
// With less area per object than this, unknown objects get short tags.
const MIN_AREA_PER_OBJECT_PX = 200 * 200;
const DARK_COLOUR = "#0b1014";
// x, y and z are red, green and blue, as in RViz.
const AXIS_COLOURS = ["#ff4646", "#46e646", "#508cff"];
const ZONE_COLOUR = "#5ee7ff";

function buildPath(polylines, scale, isClosed) {
  const path = new Path2D();
  for (const polyline of polylines) {
    polyline.forEach(([x, y], index) =>
      path[index ? "lineTo" : "moveTo"]((x + 0.5) * scale, (y + 0.5) * scale),
    );
    if (isClosed) path.closePath();
  }
  return path;
}

/** Stroke `path` over a dark border, so that it is visible on any image. */
function strokePath(context, path, colour, lineWidth, dashes = []) {
  context.lineJoin = "round";
  context.setLineDash([]);
  Object.assign(context, { strokeStyle: "#0007", lineWidth: lineWidth + 2 });
  context.stroke(path);
  context.setLineDash(dashes);
  Object.assign(context, { strokeStyle: colour, lineWidth });
  context.stroke(path);
}

/** Return the rectangle of a tag centred above (`x`, `y`) and clamped to the canvas `size`. */
function layOutTag(context, { name, details, x, y }, size) {
  const characters = [...name];
  if (characters.length > MAX_NAME_LENGTH) {
    name = `${characters.slice(0, MAX_NAME_LENGTH - 1).join("")}…`;
  }
  const measureWidth = (font, text) => {
    context.font = font;
    return text ? Math.ceil(context.measureText(text).width) + 2 * TAG_PADDING_PX : 0;
  };
  const nameWidth = measureWidth(NAME_FONT, name);
  // Measured with zeros, so that the width is constant while the digits change.
  const width = nameWidth + measureWidth(DETAILS_FONT, details.replace(/\d/g, "0"));
  const clamp = (value, maximum) =>
    Math.round(Math.max(Math.min(value, maximum - TAG_MARGIN_PX), TAG_MARGIN_PX));
  const left = clamp(x - width / 2, size.width - width);
  const top = clamp(y - TAG_HEIGHT_PX - 6, size.height - TAG_HEIGHT_PX);
  return { name, details, nameWidth, left, top, right: left + width, bottom: top + TAG_HEIGHT_PX };
}

function drawTag(context, { name, details, nameWidth, left, top, right }, colour) {
  const fillBackground = (fillStyle, width, radii) => {
    context.fillStyle = fillStyle;
    context.beginPath();
    context.roundRect(left, top, width, TAG_HEIGHT_PX, radii);
    context.fill();
  };
  const fillText = (text, x, fillStyle, font) => {
    Object.assign(context, { fillStyle, font, textBaseline: "middle" });
    context.fillText(text, x + TAG_PADDING_PX, top + TAG_HEIGHT_PX / 2 + 0.5);
  };
  fillBackground(`${DARK_COLOUR}dd`, right - left, 6);
  fillBackground(colour, nameWidth, details ? [6, 0, 0, 6] : 6);
  fillText(name, left, DARK_COLOUR, NAME_FONT);
  fillText(details, left + nameWidth, "#fff", DETAILS_FONT);
}

const areOverlapping = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Return the possible texts and anchors of an object's tag, best first. */
function listTagCandidates(object, scale, isShortOnly) {
  const { label, confidence, distance_m: distanceM, box, outlines } = object;
  const [left, top, right] = box.map((side) => side * scale);
  const details = [label !== null && formatPercent(confidence), formatDistance(distanceM)];
  const fullText = { name: label ?? "unknown", details: details.filter(Boolean).join("  ·  ") };
  const shortText = { name: label ?? "?", details: "" };
  // Side anchors are on the outline, since the centre of the box may show an occluder.
  const points = outlines.flat().sort((a, b) => a[0] - b[0]);
  const sideAnchors = [points.at(-1), points[0]].map(([x, y]) => ({
    x: x * scale,
    y: y * scale + TAG_HEIGHT_PX,
  }));
  const anchors = [{ x: (left + right) / 2, y: top }, ...sideAnchors];
  return (isShortOnly ? [shortText] : [fullText, shortText]).flatMap((text) =>
    anchors.map((anchor) => ({ ...text, ...anchor })),
  );
}

function drawVolume(context, { name, lines, count }, scale, size) {
  const [colour, dashes] = name ? [ZONE_COLOUR, []] : ["#fff", [5, 5]];
  strokePath(context, buildPath(lines, scale, false), colour, 1.25, dashes);
  const [xs, ys] = [0, 1].map((axis) => lines.flat().map((point) => point[axis] * scale));
  const tag = {
    name: name ?? "working volume",
    details: count ? `${count.present} in  ·  ${count.total} total` : "",
    x: (Math.min(...xs) + Math.max(...xs)) / 2,
    y: Math.max(...ys) + TAG_HEIGHT_PX,
  };
  drawTag(context, layOutTag(context, tag, size), colour);
}

function drawPose(context, { axes: [origin, ...tips], outlines }, scale) {
  strokePath(context, buildPath(outlines, scale, true), "#fff", 1);
  tips.forEach((tip, axis) =>
    strokePath(context, buildPath([[origin, tip]], scale, false), AXIS_COLOURS[axis], 2.5),
  );
}

/** Draw `volumes` and `objects`. Returns each object's path and tag rectangle, for hit testing. */
export function drawScene(context, { objects, volumes, scale, size, highlightedKeys }) {
  for (const volume of volumes) if (volume.lines.length) drawVolume(context, volume, scale, size);
  const targets = objects.map((object) => {
    const path = buildPath(object.outlines, scale, true);
    const colour = getLabelColour(object.label);
    const isHighlighted = highlightedKeys.includes(object.key);
    if (isHighlighted) {
      Object.assign(context, { fillStyle: colour, globalAlpha: 0.22 });
      context.fill(path);
      context.globalAlpha = 1;
    }
    strokePath(context, path, colour, isHighlighted ? 3.5 : 2, object.label === null ? [8, 5] : []);
    return { object, path, isHighlighted, tag: null };
  });
  for (const { projected_pose: pose } of objects) if (pose) drawPose(context, pose, scale);

  // Greedy label placement in order of priority. A tag that fits nowhere is omitted.
  const isCrowded = objects.length * MIN_AREA_PER_OBJECT_PX > size.width * size.height;
  const getPriority = ({ object, isHighlighted }) => 2 * isHighlighted + (object.label !== null);
  const placedTags = [];
  for (const target of targets.toSorted((a, b) => getPriority(b) - getPriority(a))) {
    target.tag = listTagCandidates(target.object, scale, isCrowded && !getPriority(target))
      .map((candidate) => layOutTag(context, candidate, size))
      .find((tag) => !placedTags.some((other) => areOverlapping(tag, other)));
    if (!target.tag) continue;
    placedTags.push(target.tag);
    drawTag(context, target.tag, getLabelColour(target.object.label));
  }
  return targets;
}

export function drawRectangle(context, [left, top, right, bottom], scale) {
  const path = new Path2D();
  path.rect(left * scale, top * scale, (right - left) * scale, (bottom - top) * scale);
  context.fillStyle = `${ZONE_COLOUR}33`;
  context.fill(path);
  strokePath(context, path, ZONE_COLOUR, 2, [6, 4]);
}
