// The comparison of the shipped, federated and tuned models on the held-out labels.

// The site classifies up to 3,000 crops with each model, beside its cameras.
const COMPARISON_TIMEOUT_MS = 300_000;
const MIN_RELIABLE_GROUPS = 30;
const MODEL_KINDS = {
  shipped: { title: "Shipped" },
  federated: { title: "Federated", absence: "This site has no model from a federation yet." },
  tuned: { title: "Tuned here", absence: "The site tunes one after about 40 labels in Review." },
};

let comparisonCamera = "";
let requestedComparisonKey = null;
let comparisonInputs = null;
let isComparing = false;

function formatPoints(fraction) {
  const format = { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 };
  return (100 * fraction).toLocaleString("en", format).replace("-", "−");
}

function describeGain([low, high]) {
  if (low > 0) return "Clearly better";
  return high < 0 ? "Clearly worse" : "No clear change";
}

function createScoreElements({ kind, scores }, labeledMaskRate) {
  const [low, high] = scores.accuracy_interval;
  const style = `left: ${100 * low}%; width: ${100 * (high - low)}%`;
  const rows = [
    ["Against shipped", kind === "shipped" ? "–" : `${formatPoints(scores.gain)} points`],
    ["Verdict", kind === "shipped" ? "The baseline" : describeGain(scores.gain_interval)],
    ["Mask rate error", `${formatPoints(scores.mask_rate - labeledMaskRate)} points`],
    ...Object.entries(scores.recall).map(([label, recall]) => {
      return [`“${LABEL_NAMES[label]}” found`, formatPercent(recall)];
    }),
  ];
  const accuracyNote = createElement("small", {}, " accuracy");
  return [
    createElement("p", { class: "accuracy" }, formatPercent(scores.accuracy), accuracyNote),
    createElement("div", { class: "interval" }, createElement("span", { style })),
    createElement("small", {}, `95% interval: ${formatPercent(low)} to ${formatPercent(high)}`),
    createElement("table", {}, ...rows.map(createFactRow)),
  ];
}

function createModelCard(model, labeledMaskRate) {
  const { title } = MODEL_KINDS[model.kind];
  const baseName = model.name.split(",")[0];
  const titlesByKind = { federated: `${title}, ${baseName}`, tuned: `${title}, from ${baseName}` };
  const cameras = model.cameras.filter((name) => !comparisonCamera || name === comparisonCamera);
  const usage = cameras.length > 0 ? `In use on ${cameras.join(", ")}` : "Not in use";
  return createElement(
    "article",
    { class: `panel ${cameras.length > 0 ? "in-use" : ""}` },
    createElement("h3", {}, titlesByKind[model.kind] ?? title),
    createElement("p", { class: "hint" }, usage),
    ...(model.scores ? createScoreElements(model, labeledMaskRate) : []),
  );
}

function createMissingModelCard({ title, absence }) {
  const content = [createElement("h3", {}, title), createElement("p", { class: "hint" }, absence)];
  return createElement("article", { class: "panel missing" }, ...content);
}

function describeComparison({ face_count: faceCount, group_count: groupCount }) {
  if (faceCount === 0) {
    return "There are no held-out labels yet. Every fifth track that is labeled in Review is one.";
  }
  const caveat = groupCount < MIN_RELIABLE_GROUPS
    ? "That is too few to tell the models apart; label more in Review."
    : "Review favors hard cases, so the accuracy on all footage is higher.";
  const sample = `${formatCount(faceCount, "labeled face")} of ${groupCount.toLocaleString()}`;
  return `On the same ${sample} tracks or images, which no model was trained on. ${caveat}`;
}

function renderComparison(comparison) {
  const cards = Object.entries(MODEL_KINDS).flatMap(([kind, description]) => {
    const models = comparison.models.filter((model) => model.kind === kind);
    if (models.length === 0) return [createMissingModelCard(description)];
    return models.map((model) => createModelCard(model, comparison.mask_rate));
  });
  getElement("comparison").replaceChildren(...cards);
  setText(getElement("comparison-summary"), describeComparison(comparison));
}

/** Request the comparison if its inputs have changed, with one request at a time. */
async function refreshComparison() {
  const camera = comparisonCamera;
  const key = JSON.stringify([camera, comparisonInputs]);
  const isDue = comparisonInputs !== null && key !== requestedComparisonKey;
  if (!isDue || isComparing || getCurrentTab() !== "model") return;
  requestedComparisonKey = key;
  isComparing = true;
  try {
    const url = buildUrl("/api/models", camera ? { camera } : {});
    const comparison = await getJson(url, { timeoutMs: COMPARISON_TIMEOUT_MS });
    if (camera === comparisonCamera) renderComparison(comparison);
  } catch (error) {
    getElement("comparison").replaceChildren();
    setText(getElement("comparison-summary"), `The models were not compared. ${error.message}`);
  } finally {
    isComparing = false;
  }
}

/** Remove the results of the previous camera, and compare on the faces of `camera`. */
function selectComparisonCamera(camera) {
  comparisonCamera = camera;
  requestedComparisonKey = null;
  getElement("comparison").replaceChildren();
  setText(getElement("comparison-summary"), "Comparing the models…");
  refreshComparison();
}

addStatusListener((status) => {
  const select = getElement("comparison-camera");
  const names = ["", ...Object.keys(status.camera_models)];
  renderRows(select, names, (name) => new Option(name || "The whole site", name));
  const { faces, model_version: version, live_model: liveModel } = status;
  comparisonInputs = [faces.scoring, version, liveModel, status.camera_models];
  if (select.value === comparisonCamera) refreshComparison();
  else selectComparisonCamera(select.value);
});
addDisconnectListener(() => (requestedComparisonKey = null));
addTabListener("model", () => selectComparisonCamera(comparisonCamera));
getElement("comparison-camera").addEventListener("change", ({ target }) => {
  selectComparisonCamera(target.value);
});
