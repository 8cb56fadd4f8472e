// The Overview tab: the totals, the sites that need attention, the last round and the accuracy.

const MAX_ATTENTION_ITEMS = 8;
const MAX_NAMES_PER_ITEM = 5;
const MAX_INTEGER_TICK_SPAN = 10;
const OUTCOME_STYLES = [
  { name: "Published", color: "#1f8f42", symbol: "circle" },
  { name: "Not published", color: "#c98600", symbol: "circle-open" },
  { name: "Abandoned", color: "#888", symbol: "x" },
];

function createMoreLink(count) {
  return createElement("a", { href: "#sites" }, `and ${count} more`);
}

function createAttentionItem({ state, reason, names, omittedCount }) {
  if (!state) return createElement("li", {}, createMoreLink(omittedCount));
  const content = names.flatMap((name) => [", ", createSiteName(name)]).slice(1);
  if (omittedCount > 0) content.push(" ", createMoreLink(omittedCount));
  if (reason) content.push(`: ${reason}`);
  return createElement("li", {}, createSiteStateLabel({ state }), " ", ...content);
}

/** List the sites by state and reason, so that one common reason does not hide a rare one. */
function renderAttentionList(status) {
  const sites = listSites(status).filter((site) => ATTENTION_STATES.includes(site.state));
  const groups = [...Map.groupBy(sites, (site) => `${site.state} ${site.reason}`).values()];
  const items = groups.slice(0, MAX_ATTENTION_ITEMS).map((group) => ({
    state: group[0].state,
    reason: group[0].reason,
    names: group.slice(0, MAX_NAMES_PER_ITEM).map((site) => site.name),
    omittedCount: group.slice(MAX_NAMES_PER_ITEM).length,
  }));
  const omittedCount = groups.slice(MAX_ATTENTION_ITEMS).flat().length;
  if (omittedCount > 0) items.push({ omittedCount });
  renderRows(getElement("attention"), items, createAttentionItem);
  getElement("attention-panel").hidden = sites.length === 0;
}

function renderOverview(status) {
  const onlineCount = status.sites.filter((site) => site.online).length;
  setText(getElement("model-version"), `${status.model_version}`);
  setText(getElement("round-count"), `${status.round}`);
  setText(getElement("online-count"), `${onlineCount} of ${status.sites.length}`);
  setText(getElement("reference-count"), status.reference_faces.toLocaleString());
  getElement("no-reference").hidden = status.reference_faces > 0;
  renderAttentionList(status);
}

function getOutcomeName(point) {
  if (point.is_abandoned) return "Abandoned";
  return point.is_published ? "Published" : "Not published";
}

function createOutcomeTrace(allPoints, { name, color, symbol }) {
  const points = allPoints.filter((point) => getOutcomeName(point) === name);
  return {
    name,
    x: points.map((point) => point.round_number),
    y: points.map((point) => point.accuracy),
    text: points.map((point) => formatPercentRange(point.interval)),
    hovertemplate: "Round %{x}: %{y} (%{text})",
    mode: "markers",
    marker: { color, symbol, size: 7 },
    error_y: {
      array: points.map((point) => point.interval[1] - point.accuracy),
      arrayminus: points.map((point) => point.accuracy - point.interval[0]),
      color: GRID_COLOR,
      thickness: 3,
      width: 0,
    },
  };
}

async function refreshAccuracyChart() {
  const points = await getJson("/api/accuracy");
  getElement("no-accuracy").hidden = points.length > 0;
  getElement("accuracy-panel").hidden = points.length === 0;
  if (points.length === 0) return;
  const previousModelTrace = {
    name: "Previous model",
    x: points.map((point) => point.round_number),
    y: points.map((point) => point.published_accuracy),
    hovertemplate: "Round %{x}: %{y}",
    mode: "lines",
    line: { color: ACCENT_COLOR, width: 1.5 },
  };
  const traces = OUTCOME_STYLES.map((style) => createOutcomeTrace(points, style));
  const isShortSpan = points.at(-1).round_number - points[0].round_number <= MAX_INTEGER_TICK_SPAN;
  await drawPercentChart(getElement("accuracy-chart"), [previousModelTrace, ...traces], {
    // Automatic ticks would fall between rounds.
    xaxis: { title: { text: "Round" }, tickformat: "d", dtick: isShortSpan ? 1 : undefined },
  });
}

async function refreshLastRound() {
  const { items } = await getJson(buildUrl("/api/rounds", { size: 1 }));
  renderTable(getElement("last-round"), items, createRoundCells);
  getElement("last-round-panel").hidden = items.length === 0;
}

function refreshOverview() {
  return Promise.all([refreshLastRound(), refreshAccuracyChart()]);
}
