// Charts by plotly.js. The library is loaded from this origin when the first chart is drawn.

const ACCENT_COLOR = "#2b7bba";
const GRID_COLOR = "rgba(136, 136, 136, 0.25)";
const CHART_CONFIG = { displayModeBar: false, responsive: true, showTips: false };

let chartLibraryPromise = null;

function loadChartLibrary() {
  chartLibraryPromise ??= new Promise((resolve, reject) => {
    const src = buildUrl("/plotly.js", { version: "{{ chart_library_version }}", token });
    const script = createElement("script", { src });
    script.nonce = document.querySelector("script[nonce]").nonce;
    script.addEventListener("load", () => resolve(window.Plotly));
    script.addEventListener("error", () => {
      chartLibraryPromise = null;
      script.remove();
      reject(new ConnectionError());
    });
    document.head.append(script);
  });
  return chartLibraryPromise;
}

/** Escape a user's text. plotly.js interprets a subset of HTML in names and labels. */
function escapeChartText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/**
 * Draw or update a chart whose y values are fractions, shown as percentages.
 *
 * `layout` extends plotly.js's layout. A zoom is kept until `layout.uirevision` changes.
 */
async function drawPercentChart(element, traces, { xaxis = {}, yaxis = {}, ...layout } = {}) {
  const plotly = await loadChartLibrary();
  // A hidden element has no size. Its tab draws it again when it is shown.
  if (!element.checkVisibility()) return;
  const { color, fontFamily } = getComputedStyle(element);
  const axis = { automargin: true, gridcolor: GRID_COLOR, zeroline: false };
  const fullLayout = {
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, tickformat: "~%", hoverformat: ".1%", fixedrange: true, ...yaxis },
    font: { color, family: fontFamily },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 0, r: 12, t: 8, b: 0 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { namelength: -1 },
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    uirevision: true,
    ...layout,
  };
  await plotly.react(element, traces, fullLayout, CHART_CONFIG);
}
