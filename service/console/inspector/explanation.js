// The explanation of a prediction: each channel's vote, and the nearest taught examples.

import { getExampleThumbnailUrl } from "../lib/api.js";
import { createMeter, createThumbnail, h } from "../lib/dom.js";
import { formatLabel, formatPercent, getLabelColour, quoteLabel } from "../lib/format.js";
import { getClassLink } from "../lib/routes.js";

const createVoteRow = ({ channel, label, weight }) =>
  h(
    "tr",
    { "--colour": getLabelColour(label) },
    h("th", { scope: "row" }, channel),
    h("td.clip", h("i.dot"), formatLabel(label)),
    h("td", createMeter(weight)),
    h("td.number", formatPercent(weight)),
  );

const createMatchLink = ({ label, example_id: exampleId, similarity }) =>
  h(
    "a.match",
    { href: getClassLink(label), title: `${formatLabel(label)}, example ${exampleId}` },
    createThumbnail(getExampleThumbnailUrl(label, exampleId)),
    h("span.clip", formatLabel(label)),
    h("small", formatPercent(similarity)),
  );

// A name needs at least this familiarity.
const MIN_FAMILIARITY = 0.5;
// Above this fraction of hidden outline, occlusion is a likelier cause than an untaught view.
const OCCLUSION_THRESHOLD = 0.3;

/** For each `weakest_test`, the reason and the advice, given the two nearest classes. */
const REJECTION_TEXTS = {
  appearance: (nearest) => [
    `It does not look like any taught view of ${nearest}, the nearest class.`,
    `If it is ${nearest}, teach this side of it. Otherwise give it a new name.`,
  ],
  colour: (nearest) => [
    `Its colour differs from the taught views of ${nearest}, the nearest class.`,
    `If it is ${nearest}, teach it in this light. Otherwise give it a new name.`,
  ],
  shape: (nearest) => [
    `Its shape differs from the taught views of ${nearest}, the nearest class.`,
    `If it is ${nearest}, teach it in this position. Otherwise give it a new name.`,
  ],
  size: (nearest) => [
    `Its size differs from that of ${nearest}, the nearest class.`,
    "Check the outline, the lens and the depth scale. If they are right, teach this view.",
  ],
  ambiguity: (nearest, second) => [
    `It is about as close to ${second} as to ${nearest}.`,
    "Teach this view under the right name, and views of both that show their difference.",
  ],
  background: () => [
    "It resembles a view that was taught as “None of these”.",
    "To have it named, teach it, or forget that view among the examples below.",
  ],
};

/** Explain which test made a recognition unknown, and what to teach next. */
function createRejection({ why, familiarity, candidates, occluded }) {
  const [nearest = "a class", second = "another class"] = candidates.map(({ label }) =>
    quoteLabel(label),
  );
  const [reason, advice] = (REJECTION_TEXTS[why.weakest_test] ?? REJECTION_TEXTS.appearance)(
    nearest,
    second,
  );
  const scores = `It is ${formatPercent(familiarity)} familiar; a name needs ${formatPercent(MIN_FAMILIARITY)}.`;
  return [
    h("p.muted", `${reason} ${scores}`),
    h(
      "p.advice",
      h("strong", "Next: "),
      occluded > OCCLUSION_THRESHOLD && "Much of it is hidden, so uncover it first. ",
      advice,
    ),
  ];
}

/** Return the elements that explain a recognition that was requested with `why`. */
export function createExplanation(recognition) {
  const { why, label } = recognition;
  if (!why) {
    return h("p.muted", "Nothing has been taught yet, so there is nothing to compare it with.");
  }
  const votes = why.votes.toSorted((a, b) => b.weight - a.weight).map(createVoteRow);
  return [
    label === null && createRejection(recognition),
    h("table.votes", { "aria-label": "Each channel's vote and its weight" }, h("tbody", votes)),
    h("h3.label", "Nearest taught examples"),
    h("div.matches", why.matches.map(createMatchLink)),
  ];
}
