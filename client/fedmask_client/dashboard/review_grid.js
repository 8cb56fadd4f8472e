// The state of the Review tab's grid, and its rendering.

const GRID_SIZE = 24;
// A key press or click within this time after a card appears was not a response to that card.
const REACTION_TIME_MS = 800;
const SESSION_KEY = `review ${location.pathname} ${currentUser.name}`;

const grid = {
  tracks: [],
  selectedTrack: null,
  // Identifies the ranking that the tracks were chosen by.
  rankingKey: null,
  // Incremented to cancel the labeling actions that are still queued.
  generation: 0,
  inputBlockedUntil: 0,
  // Each step has the `trackIds` of its grid, its `selectedId`, and `revisions` by track ID.
  undoSteps: [],
  hasShownCards: false,
  // Further input does not clear the message before this time.
  messageRetainedUntil: 0,
};

function getTrackIds() {
  return grid.tracks.map((track) => track.id);
}

function findTrack(trackId) {
  return grid.tracks.find((track) => track.id === trackId);
}

/** Select `track`. A later label replaces only the revision that the user could see now. */
function selectTrack(track) {
  grid.selectedTrack = track ?? null;
  if (track) track.expectedRevision = track.revision;
}

/** Select the next unlabeled track, wrapping around. Return false if there is none. */
function selectNextUnlabeled() {
  const start = grid.tracks.indexOf(grid.selectedTrack) + 1;
  const rotated = [...grid.tracks.slice(start), ...grid.tracks.slice(0, start)];
  const track = rotated.find((candidate) => !candidate.label);
  if (track) selectTrack(track);
  return Boolean(track);
}

function replaceTracks(tracks, selectedId = null) {
  grid.tracks = tracks;
  grid.generation++;
  selectTrack(findTrack(selectedId));
  if (!grid.selectedTrack) selectNextUnlabeled();
}

/** Ignore labeling input briefly, because the selected card has changed without user input. */
function blockInput() {
  grid.generation++;
  grid.inputBlockedUntil = performance.now() + REACTION_TIME_MS;
}

/** Apply the `storedTracks` of a request for `requestedIds`. The missing ones were erased. */
function mergeTracks(requestedIds, storedTracks) {
  for (const trackId of requestedIds) {
    const track = findTrack(trackId);
    const stored = storedTracks.find(({ id }) => id === trackId);
    if (!track) continue;
    if (stored) {
      if (stored.guess !== track.guess) track.acceptableTime = undefined;
      updateTrack(track, stored);
    } else {
      removeTrack(track);
    }
  }
}

function removeTrack(track) {
  if (track === grid.selectedTrack) {
    selectNextUnlabeled();
    if (track === grid.selectedTrack) selectTrack(null);
    blockInput();
  }
  grid.tracks = grid.tracks.filter((other) => other !== track);
}

function isGridConcealed() {
  return getElement("grid").classList.contains("concealed");
}

/** Return whether the crops and the caption of `card` are in the viewport, and not covered. */
function isCardOnScreen(card) {
  const crops = card.querySelector(".crops").getBoundingClientRect();
  const caption = card.querySelector("figcaption").getBoundingClientRect();
  const x = crops.left + crops.width / 2;
  return [crops.top + crops.height / 4, caption.top + caption.height / 2].every((y) =>
    card.contains(document.elementFromPoint(x, y)),
  );
}

/** Give each card that is on screen for the first time the time from which it can be accepted. */
function recordVisibleCards() {
  if (document.hidden || isGridConcealed()) return;
  const visibleTracks = grid.tracks.filter((track) => track.card && isCardOnScreen(track.card));
  // No earlier input can be repeated onto the page's first cards.
  const acceptableTime = grid.hasShownCards ? performance.now() + REACTION_TIME_MS : 0;
  for (const track of visibleTracks) track.acceptableTime ??= acceptableTime;
  grid.hasShownCards ||= visibleTracks.length > 0;
}

function getCardNote(track) {
  if (track.label) return track.user ?? "";
  return track.is_sampled ? "Random sample" : "";
}

function renderGrid() {
  const container = getElement("grid");
  for (const track of grid.tracks) {
    track.card ??= createTrackCard(track);
    updateTrackCard(track, getCardNote(track));
    track.card.ariaCurrent = track === grid.selectedTrack ? "true" : null;
  }
  const cards = grid.tracks.map((track) => track.card);
  const isUnchanged =
    cards.length === container.children.length &&
    cards.every((card, index) => card === container.children[index]);
  if (!isUnchanged) container.replaceChildren(...cards);
  getElement("nothing").hidden = cards.length > 0 || grid.rankingKey === null;
  getElement("undo").ariaDisabled = grid.undoSteps.length === 0;
  recordVisibleCards();
}

function scrollToSelection(block) {
  const toolbarHeight = getElement("review-toolbar").offsetHeight;
  getElement("grid").style.setProperty("--toolbar-height", `${toolbarHeight}px`);
  const card = grid.selectedTrack?.card;
  card?.scrollIntoView({ block: isCardOnScreen(card) ? "nearest" : block });
  recordVisibleCards();
}

/** Show `text` in the toolbar, which is always on screen. */
function showReviewMessage(text, { isError = false, retentionMs = 0 } = {}) {
  if (!isError && performance.now() < grid.messageRetainedUntil) return;
  grid.messageRetainedUntil = performance.now() + retentionMs;
  setText(getElement("review-error"), isError ? text : "");
  setText(getElement("review-notice"), isError ? "" : text);
}

function renderPendingCount(count) {
  setText(getElement("waiting"), count > 0 ? `(${count.toLocaleString()})` : "");
}

/** Keep the grid and the undo steps across a reload. Only IDs are stored, and only for this tab. */
function saveSession() {
  const { rankingKey, undoSteps, selectedTrack } = grid;
  const session = { trackIds: getTrackIds(), selectedId: selectedTrack?.id, rankingKey, undoSteps };
  try {
    sessionStorage.setItem(SESSION_KEY, JSON.stringify(session));
  } catch {
    // The browser's storage is disabled or full. Only a reload is affected.
  }
}

function readSession() {
  try {
    return JSON.parse(sessionStorage.getItem(SESSION_KEY));
  } catch {
    return null;
  }
}
