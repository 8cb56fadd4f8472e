// The Data tab: what the site stores, and erasing it.

const PREVIEW_TIMEOUT_MS = 60_000;
const ERASE_TIMEOUT_MS = 3_600_000;
const CONFIRMATION_WORD = "erase";

const timezoneName = new Intl.DateTimeFormat().resolvedOptions().timeZone;

function previewErasure(scope) {
  const limits = Object.entries(scope).filter(([, limit]) => limit !== null);
  return getJson(buildUrl("/api/erase/preview", limits), { timeoutMs: PREVIEW_TIMEOUT_MS });
}

async function refreshStoredData() {
  try {
    const sources = await getJson("/api/data", { timeoutMs: PREVIEW_TIMEOUT_MS });
    renderTable(getElement("stored-data"), sources, (source) => [
      source.camera === null ? "Imported images" : formatCameraName(source),
      source.camera === null ? "–" : source.people_count.toLocaleString(),
      source.crop_count.toLocaleString(),
      source.labeled_count.toLocaleString(),
    ]);
    const cameras = sources.filter((source) => source.camera !== null);
    const options = cameras.map((source) => [formatCameraName(source), source.camera]);
    options.unshift(["All cameras", ""]);
    renderRows(getElement("erase-camera"), options, (option) => new Option(...option));
    clearError("data");
  } catch (error) {
    if (error instanceof HttpError) showError("data", error.message);
  }
}

function formatCameraName({ camera, is_removed: isRemoved }) {
  return isRemoved ? `${camera} (removed)` : camera;
}

/** Return the form's camera and its times in Unix seconds. Each is null for no limit. */
function readScope() {
  const readTime = ({ value }) => (value ? new Date(value).getTime() / 1000 : null);
  return {
    camera: getElement("erase-camera").value || null,
    since: readTime(getElement("erase-since")),
    until: readTime(getElement("erase-until")),
  };
}

function describeScope({ camera, since, until }) {
  const formatTime = (seconds) =>
    new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const limits = [];
  if (since !== null) limits.push(`from ${formatTime(since)}`);
  if (until !== null) limits.push(`until ${formatTime(until)}`);
  const span = limits.length > 0 ? `${limits.join(" ")} (${timezoneName})` : "for all time";
  return `${camera ?? "All cameras"}, ${span}`;
}

function formatPeopleCount(count) {
  return count === 1 ? "1 person" : `${count.toLocaleString()} people`;
}

function listLosses(preview) {
  const crops = formatCount(preview.crop_count, "face crop");
  const importedCrops = formatCount(preview.imported_count, "crop");
  const people = formatPeopleCount(preview.people_count);
  const losses = [
    [preview.crop_count, `${crops}, ${preview.labeled_count.toLocaleString()} of them labeled`],
    [preview.imported_count, `Among those, ${importedCrops} of imported images`],
    [preview.people_count, `The counts of ${people}, from every report`],
    [preview.erases_tuned_model, "The model tuned here, which may have memorized these faces"],
  ];
  return losses.filter(([amount]) => amount).map(([, text]) => text);
}

async function eraseData(scope) {
  const erased = await postJson("/api/erase", scope, { timeoutMs: ERASE_TIMEOUT_MS });
  const crops = formatCount(erased.crops, "face crop");
  showNotice(`Erased ${crops} and the counts of ${formatPeopleCount(erased.people)}.`);
  refreshStoredData();
}

/** Ask for confirmation, with what would be lost. Erasing everything needs a typed word. */
async function confirmErasure() {
  const scope = readScope();
  const losses = listLosses(await previewErasure(scope));
  const isEverything = Object.values(scope).every((limit) => limit === null);
  const wordInput = createElement("input", {
    required: "",
    pattern: CONFIRMATION_WORD,
    autocomplete: "off",
    autocapitalize: "off",
  });
  const wordField = createElement("label", {}, `Type “${CONFIRMATION_WORD}” to confirm`, wordInput);
  // Erasing nothing still completes an erasure that was interrupted.
  const consequences = losses.length === 0
    ? [createParagraph("No crops or counts are stored for this selection.")]
    : [
        createElement("ul", {}, ...losses.map((text) => createElement("li", {}, text))),
        createParagraph(
          "This cannot be undone. It does not reach backups, exports or published models.",
        ),
      ];
  openDialog({
    title: [isEverything ? "Erase all of this site's data?" : "Erase this data?"],
    body: [
      createParagraph(createElement("b", {}, describeScope(scope))),
      ...consequences,
      ...(isEverything ? [wordField] : []),
    ],
    submitLabel: "Erase permanently",
    isDestructive: true,
    action: () => eraseData({ ...scope, erases_everything: isEverything }),
  });
}

setText(getElement("erase-timezone"), timezoneName);
getElement("erase-form").addEventListener("submit", (event) => {
  event.preventDefault();
  runAction(confirmErasure);
});
addTabListener("data", refreshStoredData);
