// The Mask rate tab: a report of the selected span and camera, in the browser's time zone.

const RATES_INTERVAL_MS = 15_000;
const REPORT_TIMEOUT_MS = 120_000;
const MAX_POLLING_DUTY_CYCLE = 0.02;
const COUNT_COLUMNS = ["mask", "no_mask", "incorrect", "unsure"];
const CAMERA_COLORS = [
  "#e07b1a", "#2f9e55", "#c9403a", "#8d62c0", "#8c5a4b", "#d063b0", "#17a2b0", "#9a9a20",
];
const INTERVAL_COLOR = "rgba(43, 123, 186, 0.2)";
const MAX_MARKERS = 80;
const narrowScreen = matchMedia("(width < 46rem)");

let latestRequestId = 0;
let nextPollTime = 0;

/** Return a local day as YYYY-MM-DD. `month` is zero-based, and may overflow, as may `day`. */
function formatDay(year, month, day) {
  return new Date(Date.UTC(year, month, day)).toISOString().slice(0, 10);
}

function getSpanParameters() {
  const now = new Date();
  const [year, month, day] = [now.getFullYear(), now.getMonth(), now.getDate()];
  const span = getElement("span").value;
  switch (span) {
    case "today":
      return { since: formatDay(year, month, day) };
    case "yesterday":
      return { since: formatDay(year, month, day - 1), until: formatDay(year, month, day - 1) };
    case "this-month":
      return { since: formatDay(year, month, 1) };
    case "last-month":
      return { since: formatDay(year, month - 1, 1), until: formatDay(year, month, 0) };
    case "all":
      return {};
    case "custom":
      return { since: getElement("report-since").value, until: getElement("report-until").value };
    default:
      return { minutes: span };
  }
}

function getReportParameters() {
  const parameters = {
    ...getSpanParameters(),
    camera: getElement("report-camera").value,
    step: getElement("report-step").value,
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  return Object.fromEntries(Object.entries(parameters).filter(([, value]) => value));
}

function formatInterval(estimate) {
  return estimate ? `${(100 * estimate.low).toFixed(1)}–${formatPercent(estimate.high)}` : "";
}

function countPeople(row) {
  return COUNT_COLUMNS.reduce((sum, column) => sum + row[column], 0);
}

/** Create a line through each period's middle. It has a gap where there is no estimate. */
function createRateTrace(name, rows, basisNames) {
  const describeRow = ({ start, estimate, ...counts }) => estimate && [
    `<b>${escapeChartText(name)}: ${formatPercent(estimate.rate)}</b> (${formatInterval(estimate)})`,
    `${countPeople(counts).toLocaleString()} people from ${start.slice(0, 16).replace("T", " ")}`,
    basisNames[estimate.basis],
  ].join("<br>");
  return {
    name: escapeChartText(name),
    x: rows.map((row) => new Date((Date.parse(row.start) + Date.parse(row.end)) / 2)),
    y: rows.map((row) => row.estimate?.rate ?? null),
    hovertext: rows.map(describeRow),
    hoverinfo: "text",
    mode: "lines+markers",
    cliponaxis: false,
  };
}

/** Create a filled rectangle for each period's interval. */
function createIntervalTrace(rows) {
  const estimatedRows = rows.filter((row) => row.estimate);
  return {
    x: estimatedRows.flatMap(({ start, end }) => {
      return [...[start, end, end, start].map((time) => new Date(time)), null];
    }),
    y: estimatedRows.flatMap(({ estimate: { low, high } }) => [low, low, high, high, null]),
    mode: "none",
    fill: "toself",
    fillcolor: INTERVAL_COLOR,
    hoverinfo: "skip",
    showlegend: false,
  };
}

function createCameraTraces(report, basisNames) {
  const rowsByCamera = Map.groupBy(report.camera_periods, (row) => row.camera);
  return [...rowsByCamera.keys()].sort().map((camera, index) => {
    const rowsByStart = new Map(rowsByCamera.get(camera).map((row) => [row.start, row]));
    const rows = report.periods.map(({ start, end }) => rowsByStart.get(start) ?? { start, end });
    const line = { color: CAMERA_COLORS[index], width: 1 };
    return { ...createRateTrace(camera, rows, basisNames), line, marker: { size: 3 } };
  });
}

/** Draw the selection with its intervals. A wide screen also has a line for each camera. */
function drawRateChart(report, basisNames, revision) {
  const { total, periods } = report;
  const cameraTraces = narrowScreen.matches ? [] : createCameraTraces(report, basisNames);
  const totalTrace = {
    ...createRateTrace(total.camera ?? "All cameras", periods, basisNames),
    line: { color: ACCENT_COLOR, width: 2.5 },
    marker: { size: periods.length > MAX_MARKERS ? 3 : 6 },
    legendrank: 1,
  };
  const traces = [createIntervalTrace(periods), ...cameraTraces, totalTrace];
  return drawPercentChart(getElement("chart"), traces, {
    xaxis: {
      type: "date",
      range: [new Date(total.start), new Date(total.end)],
      nticks: narrowScreen.matches ? 5 : 12,
      tickangle: 0,
      ticklabelstandoff: 6,
    },
    yaxis: { range: [0, 1], dtick: 0.25 },
    showlegend: cameraTraces.length > 0,
    hovermode: "closest",
    uirevision: revision,
  });
}

function renderHeadline({ report, span_text, basis_names, basis_descriptions }) {
  const { estimate } = report.total;
  let basisText = "";
  let intervalText = "Nobody was classified in this span.";
  if (estimate) {
    const labels = estimate.label_count ? `, with ${estimate.label_count.toLocaleString()} labels` : "";
    basisText = `${basis_names[estimate.basis]}${labels}. ${basis_descriptions[estimate.basis]}`;
    intervalText = `95% interval ${formatInterval(estimate)}`;
  }
  setText(getElement("rate-value"), estimate ? formatPercent(estimate.rate) : "");
  setText(getElement("rate-interval"), intervalText);
  setText(getElement("rate-basis"), basisText);
  const caption = `${span_text} (${report.timezone}). The shading is each period's 95% interval.`;
  setText(getElement("report-span"), caption);
}

function renderTotals({ total, cameras }, basisNames) {
  const rows = [total, ...cameras].map(({ start, end, ...row }) => row);
  renderTable(getElement("totals"), rows, (row) => [
    row.camera ?? "All cameras",
    formatPercent(row.estimate?.rate),
    formatInterval(row.estimate),
    basisNames[row.estimate?.basis] ?? "",
    formatPercent(row.mask_rate),
    ...COUNT_COLUMNS.map((column) => row[column].toLocaleString()),
  ]);
}

function renderCameraOptions(cameraNames) {
  const select = getElement("report-camera");
  const [allOption, ...options] = select.options;
  if (options.map((option) => option.value).join("\n") === cameraNames.join("\n")) return;
  const selectedName = select.value;
  select.replaceChildren(allOption, ...cameraNames.map((name) => new Option(name, name)));
  select.value = selectedName;
}

/** Show `message` in place of the report, or the report if it is empty. */
function showReportError(message) {
  setText(getElement("report-error"), message);
  getElement("report-error").hidden = !message;
  getElement("report").hidden = Boolean(message);
}

async function refreshRates() {
  if (getCurrentTab() !== "rates") return;
  const parameters = getReportParameters();
  const requestId = ++latestRequestId;
  const startTime = performance.now();
  nextPollTime = 0;
  const url = buildUrl("/api/report", parameters);
  const response = await getJson(url, { timeoutMs: REPORT_TIMEOUT_MS }).catch((error) => error);
  if (requestId !== latestRequestId) return;
  getElement("report").ariaBusy = null;
  if (response instanceof Error) {
    showReportError(response.message);
    return;
  }
  nextPollTime = startTime + (performance.now() - startTime) / MAX_POLLING_DUTY_CYCLE;
  showReportError("");
  getElement("report-print").href = buildUrl("/report.html", { ...parameters, token });
  getElement("csv").href = buildUrl("/report.csv", { ...parameters, token });
  getElement("csv-all").href = buildUrl("/counts.csv", { token });
  renderCameraOptions(response.camera_names);
  renderHeadline(response);
  renderTotals(response.report, response.basis_names);
  await drawRateChart(response.report, response.basis_names, url);
}

/** Refresh the report. One that is slow to compute is refreshed less often. */
async function pollRates() {
  if (performance.now() >= nextPollTime) await refreshRates();
}

/** Show the custom span's fields if it is selected. They start as the current month. */
function updateCustomSpan() {
  const isCustom = getElement("span").value === "custom";
  for (const label of document.querySelectorAll(".custom-span")) label.hidden = !isCustom;
  const now = new Date();
  const [year, month] = [now.getFullYear(), now.getMonth()];
  getElement("report-since").value ||= `${formatDay(year, month, 1)}T00:00`;
  getElement("report-until").value ||= `${formatDay(year, month, now.getDate() + 1)}T00:00`;
}

getElement("span").addEventListener("change", updateCustomSpan);
getElement("report-options").addEventListener("change", () => {
  getElement("report").ariaBusy = "true";
  refreshRates();
});
addEventListener("pageshow", updateCustomSpan);
narrowScreen.addEventListener("change", refreshRates);
addTabListener("rates", refreshRates);
startPolling(pollRates, RATES_INTERVAL_MS);
