// The Labels tab: browsing, filtering and correcting the labeled tracks.

const labelPage = {
  tracks: [],
  // The `before` parameter of each page up to the displayed one. The first page has none.
  cursors: [],
  nextCursor: null,
  // Incremented when the page or a label changes, so that an older response is dropped.
  version: 0,
  isLoaded: false,
  // The track in the dialog, and the revision that the dialog shows.
  edit: null,
};

/** Return the Unix time at which a local day starts, `dayOffset` days after `isoDate`. */
function getDayStartTime(isoDate, dayOffset) {
  const date = new Date(`${isoDate}T00:00`);
  date.setDate(date.getDate() + dayOffset);
  return date.getTime() / 1000;
}

function readLabelFilter() {
  const entries = [...new FormData(getElement("label-filters"))].filter(([, value]) => value);
  const filter = Object.fromEntries(entries);
  if (filter.since) filter.since = getDayStartTime(filter.since, 0);
  if (filter.until) filter.until = getDayStartTime(filter.until, 1);
  return filter;
}

/** Replace the options after the first one. The selected value stays an option. */
function setFilterOptions(name, values) {
  const select = getElement("label-filters").elements[name];
  const selected = select.value;
  const allValues = [...new Set([...values, selected])].filter(Boolean);
  select.replaceChildren(select.options[0], ...allValues.map((value) => new Option(value, value)));
  select.value = selected;
}

function createLabeledCard(track) {
  const card = createTrackCard(track);
  card.append(createElement("small", {}, track.camera));
  card.append(createElement("small", {}, formatUnixTime(track.time, "short")));
  card.role = "button";
  card.tabIndex = 0;
  card.addEventListener("click", () => openLabelDialog(track));
  card.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    if (!event.repeat) openLabelDialog(track);
  });
  return card;
}

function updateLabeledCard(track) {
  updateTrackCard(track, track.label ? (track.user ?? "Author unknown") : "In the queue");
}

function showLabeledTracks(tracks) {
  labelPage.tracks = tracks;
  for (const track of tracks) {
    track.card = createLabeledCard(track);
    updateLabeledCard(track);
  }
  getElement("labeled-cards").replaceChildren(...tracks.map((track) => track.card));
}

function describeLabelCount(count, { isFiltered }) {
  if (count === 0) return isFiltered ? "No label matches these filters." : "No labels yet.";
  const noun = count === 1 ? "label" : "labels";
  return `${count.toLocaleString()} ${noun}, the latest first. Select a card to correct it.`;
}

function concealLabeledCrops(isConcealed) {
  setCropsConcealed(getElement("labeled-cards"), isConcealed);
  setCropsConcealed(getElement("label-dialog"), isConcealed);
}

async function loadLabelPage() {
  const version = ++labelPage.version;
  const filter = readLabelFilter();
  const cursor = labelPage.cursors.length > 0 ? { before: labelPage.cursors.at(-1) } : {};
  labelPage.isLoaded = false;
  const [page, options] = await Promise.all([
    getJson(buildUrl("/api/labels", { ...filter, ...cursor })),
    getJson("/api/labels/filters"),
  ]);
  if (version !== labelPage.version) return;
  labelPage.isLoaded = true;
  labelPage.nextCursor = page.next_cursor;
  setFilterOptions("camera", options.cameras);
  setFilterOptions("user_name", options.users);
  showLabeledTracks(page.tracks);
  concealLabeledCrops(false);
  const isFiltered = Object.keys(filter).length > 0;
  setText(getElement("label-count"), describeLabelCount(page.total_count, { isFiltered }));
  getElement("newer-labels").disabled = labelPage.cursors.length === 0;
  getElement("older-labels").disabled = page.next_cursor === null;
  getElement("label-pages").hidden = labelPage.cursors.length === 0 && page.next_cursor === null;
}

/** Update the cards in place, so that a corrected one stays. Reload the page after an erasure. */
async function synchronizeLabelPage() {
  const version = labelPage.version;
  const trackIds = labelPage.tracks.map((track) => track.id);
  const { tracks: storedTracks } = await getJson(buildTracksUrl("/api/tracks", trackIds));
  if (version !== labelPage.version) return;
  const storedById = new Map(storedTracks.map((stored) => [stored.id, stored]));
  if (labelPage.edit && !storedById.has(labelPage.edit.track.id)) closeLabelDialog();
  if (storedTracks.length < trackIds.length) {
    showLabeledTracks([]);
    await loadLabelPage();
    return;
  }
  for (const track of labelPage.tracks) {
    updateTrack(track, storedById.get(track.id));
    updateLabeledCard(track);
  }
  concealLabeledCrops(false);
}

async function refreshLabelPage() {
  if (getCurrentTab() !== "labels") return;
  try {
    await (labelPage.isLoaded ? synchronizeLabelPage() : loadLabelPage());
    clearError("labels");
  } catch (error) {
    concealLabeledCrops(true);
    if (error instanceof HttpError && error.status >= 500) showError("labels", error.message);
  }
}

function goToLabelPage(cursors) {
  labelPage.cursors = cursors;
  labelPage.isLoaded = false;
  labelPage.version++;
  refreshLabelPage();
}

function describeLabelChange({ label, user, time }) {
  const action = label ? REVIEW_LABEL_NAMES[label] : "Returned to the queue";
  const author = user === null ? "author unknown" : `${user}, ${formatUnixTime(time)}`;
  return `${action}: ${author}`;
}

async function renderLabelDialog(track) {
  const edit = { track, revision: track.revision };
  labelPage.edit = edit;
  for (const button of getElement("label-choices").children) {
    button.ariaPressed = (button.value || null) === track.label;
  }
  getElement("label-history").replaceChildren();
  const changes = await getJson(`/api/tracks/${track.id}/history`).catch(() => []);
  if (labelPage.edit !== edit) return;
  const lines = [...changes.map(describeLabelChange), `Predicted: ${LABEL_NAMES[track.guess]}`];
  const items = lines.map((line) => createElement("li", {}, line));
  getElement("label-history").replaceChildren(...items);
}

function openLabelDialog(track) {
  setText(getElement("label-dialog-title"), track.card.title);
  setText(getElement("label-error"), "");
  getElement("label-dialog-crops").replaceChildren(...createCropImages(track));
  renderLabelDialog(track);
  getElement("label-dialog").showModal();
}

function closeLabelDialog() {
  labelPage.edit = null;
  getElement("label-dialog-crops").replaceChildren();
  getElement("label-dialog").close();
}

/** Save `label`, or null to return the track to the queue, unless another change came first. */
async function correctLabel(label) {
  const { track, revision } = labelPage.edit;
  if (label === null && revision === null) return closeLabelDialog();
  let cause;
  try {
    const response = await (revision === null
      ? postJson("/api/labels", { [track.id]: label })
      : postJson(`/api/tracks/${track.id}/label`, { label, revision }));
    labelPage.version++;
    const [stored] = response.tracks;
    if (stored) updateTrack(track, stored);
    updateLabeledCard(track);
    if (stored?.label === label) return closeLabelDialog();
    cause = describeConflict(stored);
    if (labelPage.edit?.track === track) renderLabelDialog(track);
  } catch (error) {
    cause = error.message;
  }
  const message = `The label was not saved. ${cause}`;
  if (labelPage.edit?.track === track) setText(getElement("label-error"), message);
  else showError("action", message);
}

function createLabelChoice(label, text) {
  // The second click of a double click on a card can land on a button of its dialog.
  const onClick = (event) => event.detail <= 1 && correctLabel(label);
  return createButton(text, onClick, { class: label ?? "", value: label ?? "" });
}

for (const [label, name] of Object.entries(REVIEW_LABEL_NAMES)) {
  getElement("label-filters").elements.label.append(new Option(name, label));
  getElement("label-choices").append(createLabelChoice(label, name));
}
getElement("label-choices").append(createLabelChoice(null, "Return to the queue"));
getElement("label-dialog").addEventListener("close", ({ target }) => {
  if (!target.open) closeLabelDialog(); // The event is asynchronous, so it may be open again.
});
getElement("label-filters").addEventListener("change", () => goToLabelPage([]));
getElement("label-filters").addEventListener("submit", (event) => event.preventDefault());
getElement("newer-labels").addEventListener("click", () => {
  if (labelPage.isLoaded) goToLabelPage(labelPage.cursors.slice(0, -1));
});
getElement("older-labels").addEventListener("click", () => {
  if (labelPage.isLoaded) goToLabelPage([...labelPage.cursors, labelPage.nextCursor]);
  getElement("label-filters").scrollIntoView({ block: "nearest" });
});

document.addEventListener("visibilitychange", () => concealLabeledCrops(true));
addDisconnectListener(() => concealLabeledCrops(true));
addEventListener("hashchange", () => {
  // A hidden tab is not refreshed, so it keeps no crops.
  closeLabelDialog();
  showLabeledTracks([]);
  goToLabelPage([]);
});
startPolling(refreshLabelPage, STATUS_INTERVAL_MS);
