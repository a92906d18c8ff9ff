// The History page: objects counted over time, by class and zone.

import { buildUrl, fetchJson } from "../lib/api.js";
import {
  createEmptyState,
  createField,
  createIcon,
  createSelect,
  getById,
  h,
  reconcileChildren,
  setChildren,
} from "../lib/dom.js";
import { capitalise, formatCount, getLabelColour } from "../lib/format.js";
import { showProgress } from "../ui/progress.js";
import { createChart, sumValues } from "./chart.js";

const RELOAD_INTERVAL_MS = 10_000;
const [HOUR_S, DAY_S] = [3600, 86_400];
const TIME_FORMAT = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE_FORMAT = { day: "numeric", month: "short" };
const PERIODS = [
  { name: "Last hour", intervalS: 60, intervalCount: 60, tickFormat: TIME_FORMAT },
  { name: "Last 24 hours", intervalS: HOUR_S, intervalCount: 24, tickFormat: TIME_FORMAT },
  { name: "Last 7 days", intervalS: DAY_S, intervalCount: 7, tickFormat: DATE_FORMAT },
  { name: "Last 30 days", intervalS: DAY_S, intervalCount: 30, tickFormat: DATE_FORMAT },
];
const DEFAULT_PERIOD_INDEX = 1;
// The empty value is the first option of each filter. No camera, zone or class has an empty name.
const DEFAULT_OPTIONS = { camera: "All cameras", zone: "Whole view", label: "All classes" };

const periodSelect = createSelect(
  { onchange: loadCounts },
  PERIODS.map(({ name }, index) => [index, name]),
  DEFAULT_PERIOD_INDEX,
);
const filters = Object.fromEntries(
  Object.keys(DEFAULT_OPTIONS).map((key) => [key, h("select", { onchange: renderCounts })]),
);
const downloadLink = h("a.button", { download: "" }, createIcon("download"), "Download CSV");
const results = h("div.stack");
setChildren(
  getById("page-history"),
  h(
    "header.heading",
    h(
      "div.grow",
      h("h1", "History"),
      h("p.muted", "Each object counts once, under its final name."),
    ),
    downloadLink,
  ),
  h(
    "section.card.stack.pad",
    h(
      "div.filters",
      createField("Period", periodSelect),
      createField("Camera", filters.camera),
      createField("Zone", filters.zone),
      createField("Class", filters.label),
    ),
    results,
  ),
);

/** The latest `{ period, query, counts }`. It is unfiltered, so a filter needs no request. */
let response = null;
let requestCount = 0;
let loadedAtMs = -Infinity;

/** Return the query for whole intervals of local time, of which the last contains the present. */
function buildQuery({ intervalS, intervalCount }) {
  const utcOffsetS = -60 * new Date().getTimezoneOffset();
  const currentIndex = Math.floor((Date.now() / 1000 + utcOffsetS) / intervalS);
  const untilS = (currentIndex + 1) * intervalS - utcOffsetS;
  return {
    since_s: untilS - intervalCount * intervalS,
    until_s: untilS,
    interval_s: intervalS,
    utc_offset_s: utcOffsetS,
  };
}

async function loadCounts() {
  const requestId = ++requestCount;
  const period = PERIODS[periodSelect.value];
  const query = buildQuery(period);
  loadedAtMs = performance.now();
  try {
    const request = fetchJson(`v1/history/counts?${new URLSearchParams(query)}`);
    const isReload = response?.period === period;
    const { counts } = await (isReload ? request : showProgress(results, "Counting", request));
    if (requestId !== requestCount) return;
    response = { period, query, counts };
    renderCounts();
  } catch (error) {
    if (requestId !== requestCount) return;
    response = null;
    setChildren(results, h("p.error-text", { role: "alert" }, capitalise(error.message)));
  }
}

const listDistinct = (rows, key) =>
  [...new Set(rows.map((row) => row[key]))].filter(Boolean).sort();

function renderFilters() {
  for (const [key, select] of Object.entries(filters)) {
    const values = listDistinct([...response.counts, { [key]: select.value }], key);
    reconcileChildren(select, ["", ...values], {
      create: (value) => h("option", { value }, value || DEFAULT_OPTIONS[key]),
    });
  }
}

/** Return a Map from each value of the field `key` to the sum of its rows' counts. */
function sumCountsBy(rows, key) {
  const sums = new Map();
  for (const row of rows) sums.set(row[key], (sums.get(row[key]) ?? 0) + row.count);
  return sums;
}

function listIntervals(rows) {
  const { period, query } = response;
  const rowsByStart = Map.groupBy(rows, (row) => row.start_s);
  const nameFormat = { ...DATE_FORMAT, ...period.tickFormat };
  return Array.from({ length: period.intervalCount }, (_, index) => {
    const startS = query.since_s + index * period.intervalS;
    // Formatted at the query's offset, so that daylight saving time cannot shift a day's date.
    const date = new Date(1000 * (startS + query.utc_offset_s));
    const formatDate = (format) => date.toLocaleString([], { ...format, timeZone: "UTC" });
    return {
      name: formatDate(nameFormat),
      tick: formatDate(period.tickFormat),
      counts: sumCountsBy(rowsByStart.get(startS) ?? [], "label"),
    };
  });
}

/** Create the table of totals, with a row for each of `labels` and a column for each zone. */
function createTable(rows, labels) {
  const zones = [null, ...listDistinct(rows, "zone")];
  const createCells = (selectedRows) => {
    const sums = sumCountsBy(selectedRows, "zone");
    return zones.map((zone) => h("td", (sums.get(zone) ?? 0).toLocaleString("en")));
  };
  const rowsByLabel = Map.groupBy(rows, (row) => row.label);
  const createRow = (label) =>
    h(
      "tr",
      { "--colour": getLabelColour(label) },
      h("th", { scope: "row" }, h("i.dot"), label ?? "unknown"),
      createCells(rowsByLabel.get(label)),
    );
  const zoneHeaders = zones.map((zone) => h("th", zone ?? DEFAULT_OPTIONS.zone));
  return h(
    "div.scroll",
    h(
      "table.totals",
      h("thead", h("tr", h("th", "Class"), zoneHeaders)),
      h("tbody", labels.map(createRow)),
      h("tfoot", h("tr", h("th", { scope: "row" }, "Total"), createCells(rows))),
    ),
  );
}

function renderCounts() {
  if (!response) return;
  renderFilters();
  const selection = Object.entries(filters)
    .map(([key, select]) => [key, select.value])
    .filter(([, value]) => value);
  const csvQuery = { ...response.query, ...Object.fromEntries(selection) };
  downloadLink.href = buildUrl("v1/history/counts.csv", csvQuery);
  // The table compares the zones, so the zone filter applies to the chart alone.
  const rows = response.counts.filter((row) =>
    selection.every(([key, value]) => key === "zone" || row[key] === value),
  );
  if (!rows.length) {
    const hint = h("p", "Objects appear here once a camera has tracked them.");
    setChildren(results, createEmptyState("chart", "Nothing was counted in this period", hint));
    return;
  }
  const zone = filters.zone.value || null;
  const chartRows = rows.filter((row) => row.zone === zone);
  const totals = sumCountsBy(chartRows, "label");
  const labels = [...sumCountsBy(rows, "label").keys()].sort(
    (a, b) => (totals.get(b) ?? 0) - (totals.get(a) ?? 0),
  );
  const objects = formatCount(sumValues(totals.values()), "object");
  setChildren(
    results,
    h("h2", zone === null ? `${objects} seen` : `${objects} entered “${zone}”`),
    createChart(listIntervals(chartRows), labels),
    createTable(rows, labels),
  );
}

export function render({ connection }, isVisible) {
  if (!isVisible) loadedAtMs = -Infinity;
  else if (connection === "online" && performance.now() > loadedAtMs + RELOAD_INTERVAL_MS) {
    loadCounts();
  }
}
