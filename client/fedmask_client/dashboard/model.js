// The Model and privacy tab: each camera's model, the training data and the privacy budget.

const PIN_TIMEOUT_MS = 120_000;
const PIN_NAMES = {
  auto: "Automatic",
  shipped: "Always shipped",
  published: "Always the latest federated",
  tuned: "Always the latest tuned",
};
const PRIVACY_MODE_NAMES = {
  dp_adapter: "Differential privacy and secure aggregation (dp_adapter)",
  full_model: "Secure aggregation only (full_model)",
};

function formatFaceCounts(countsByLabel) {
  return Object.entries(countsByLabel)
    .map(([label, count]) => `${count} ${LABEL_NAMES[label].toLowerCase()}`)
    .join(", ");
}

function formatAccuracy(model) {
  if (!model.faces) return "No held-out labels yet";
  const [low, high] = model.accuracy_interval.map(formatPercent);
  const estimate = `${formatPercent(model.accuracy)} of ${model.faces} held-out faces`;
  return `${estimate} (95% interval: ${low} to ${high})`;
}

function formatPrivacyBudget(privacy) {
  if (privacy.epsilon === null) return "No bound: deltas are masked, but have no noise";
  const spent = `ε = ${privacy.epsilon.toFixed(2)} spent of ${privacy.budget}`;
  return `${spent}, the maximum over the stored tracks and images`;
}

function createFactRow([title, value]) {
  return createElement("tr", {}, createElement("th", {}, title), createElement("td", {}, value));
}

function createPinControl(camera, pin) {
  const pinNames = { ...PIN_NAMES, [pin]: PIN_NAMES[pin] ?? `Always version ${pin}` };
  if (!hasRole("administrator")) return pinNames[pin];
  const options = Object.entries(pinNames).map(([value, name]) => new Option(name, value));
  const select = createElement("select", { "aria-label": `Model choice of ${camera}` }, ...options);
  select.value = pin;
  select.addEventListener("change", () => {
    const model = select.value;
    select.value = pin; // The next status shows the stored choice.
    const consequence = model === "auto"
      ? "The camera returns to the last model that its labels supported, and then chooses again."
      : "The camera uses this model even if its labels show that another is more accurate.";
    openDialog({
      title: [`${camera}: ${pinNames[model].toLowerCase()}?`],
      body: [createParagraph(consequence)],
      submitLabel: "Change the model",
      action: () => postJson("/api/models/pin", { camera, model }, { timeoutMs: PIN_TIMEOUT_MS }),
    });
  });
  return select;
}

function describeReason({ pin, reason }) {
  return pin ? "Pinned by an administrator" : capitalize(reason);
}

function renderCameraModels(modelsByCameraName) {
  const entries = Object.entries(modelsByCameraName);
  renderTable(getElement("camera-models"), entries, ([camera, model]) => [
    camera,
    capitalize(model.name),
    describeReason(model),
    formatAccuracy(model),
    createPinControl(camera, model.pin ?? "auto"),
  ]);
  getElement("camera-models-panel").hidden = entries.length === 0;
}

function renderModelSummary(status) {
  const valuesByTitle = {
    "Live model": capitalize(status.live_model.name),
    "Reason": describeReason(status.live_model),
    "Training faces": formatFaceCounts(status.faces.training),
    "Held-out faces": formatFaceCounts(status.faces.scoring),
    "Server": status.server ?? "None: this site is standalone",
    "Last version received": status.model_version ?? "None",
    "Training": capitalize(status.activity),
    "Privacy mode": PRIVACY_MODE_NAMES[status.privacy.mode],
    "Privacy budget": formatPrivacyBudget(status.privacy),
  };
  renderRows(getElement("facts"), Object.entries(valuesByTitle), createFactRow);
}

addStatusListener((status) => {
  renderModelSummary(status);
  renderCameraModels(status.camera_models);
});
