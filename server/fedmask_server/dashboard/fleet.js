// The Mask rate tab: the daily rates of the sites that share them, with their intervals.

const FLEET_TABLE_DAYS = 31;
const MAX_DAILY_TICK_COUNT = 7;
const MILLISECONDS_PER_DAY = 86_400_000;
const BAND_COLOR = "rgba(43, 123, 186, 0.2)";

function createEstimate(value, range) {
  return createElement("div", {}, `${value} `, createElement("small", {}, range));
}

function createDayCells(day) {
  const rates = ["mask_rate", "no_mask_rate", "incorrect_rate"].map((key) =>
    createEstimate(formatPercent(day[key]), formatPercentRange(day[`${key}_interval`])),
  );
  const peopleRange = day.people_interval.map((count) => count.toLocaleString()).join("–");
  return [
    day.day,
    ...rates,
    createEstimate(day.people.toLocaleString(), peopleRange),
    `${day.sites}`,
  ];
}

/** Split the days into runs of consecutive days, so that no line crosses a day without rates. */
function splitAtMissingDays(days) {
  const runs = [];
  for (const [index, day] of days.entries()) {
    const isConsecutive =
      index > 0 && Date.parse(day.day) - Date.parse(days[index - 1].day) === MILLISECONDS_PER_DAY;
    if (!isConsecutive) runs.push([]);
    runs.at(-1).push(day);
  }
  return runs;
}

function drawFleetChart(days) {
  const runs = splitAtMissingDays(days);
  // The band of a run is a polygon, along its upper bounds and back along its lower bounds.
  const outline = runs.flatMap((run) => [
    ...run.map((day) => [day.day, day.mask_rate_interval[1]]),
    ...run.toReversed().map((day) => [day.day, day.mask_rate_interval[0]]),
    [null, null],
  ]);
  const band = {
    x: outline.map(([day]) => day),
    y: outline.map(([, rate]) => rate),
    mode: "lines",
    fill: "toself",
    fillcolor: BAND_COLOR,
    line: { color: BAND_COLOR },
    hoverinfo: "skip",
  };
  const points = runs.flatMap((run) => [...run, null]);
  const line = {
    x: points.map((day) => day?.day),
    y: points.map((day) => day?.mask_rate),
    text: points.map((day) => day && formatPercentRange(day.mask_rate_interval)),
    hovertemplate: "%{x|%Y-%m-%d}: %{y} (%{text})<extra></extra>",
    mode: "lines+markers",
    line: { color: ACCENT_COLOR, width: 1.5 },
    marker: { size: 4 },
  };
  const spanDays = (Date.parse(days.at(-1).day) - Date.parse(days[0].day)) / MILLISECONDS_PER_DAY;
  return drawPercentChart(getElement("fleet-chart"), [band, line], {
    // Automatic ticks would fall between days.
    xaxis: {
      type: "date",
      dtick: spanDays < MAX_DAILY_TICK_COUNT ? MILLISECONDS_PER_DAY : undefined,
    },
    yaxis: { range: [0, 1] },
    showlegend: false,
  });
}

async function refreshFleetRates() {
  const { days, problems } = await getJson("/api/fleet");
  renderRows(getElement("fleet-problems"), problems, (text) => createElement("li", {}, text));
  getElement("fleet-empty").hidden = days.length > 0 || problems.length > 0;
  getElement("fleet-panel").hidden = days.length === 0;
  getElement("fleet-csv").href = buildUrl("/fleet.csv", { token });
  renderTable(getElement("fleet-rows"), days.slice(-FLEET_TABLE_DAYS).reverse(), createDayCells);
  if (days.length > 0) await drawFleetChart(days);
}
