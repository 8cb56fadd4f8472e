// The requests of the Review tab. They run one at a time, in the order of the user's input.

const MAX_UNDO_STEPS = 200;
// A reviewer who types quickly must still see that one label was not saved.
const CONFLICT_RETENTION_MS = 5000;

let actionQueue = Promise.resolve();
// The session from before a reload, until its grid has been restored.
let savedSession = readSession();

/** Run `action` after all earlier ones, and then render the grid. */
function enqueueAction(action) {
  const result = actionQueue.then(action).finally(() => {
    renderGrid();
    if (!savedSession) saveSession();
  });
  actionQueue = result.catch(() => {});
  return result;
}

/** Run a user's action, unless an earlier one has failed or has replaced the grid by then. */
async function runUserAction(action, { isCancelable = true, scrollBlock = "nearest" } = {}) {
  const generation = grid.generation;
  await enqueueAction(async () => {
    if (isCancelable && generation !== grid.generation) return;
    showReviewMessage("");
    try {
      await action();
    } catch (error) {
      // The queued keys were meant for the cards after this one.
      grid.generation++;
      showReviewMessage(`The last action was not saved. ${error.message}`, { isError: true });
    }
  });
  scrollToSelection(scrollBlock);
}

function getRankingKey({ models, outdated_count }) {
  return `${models} ${outdated_count > 0 ? "partial" : "complete"}`;
}

function renderRanking({ outdated_count: count }) {
  const text = `Ranking the queue for a new model: ${count.toLocaleString()} tracks remain.`;
  setText(getElement("ranking"), count > 0 ? text : "");
}

async function loadNextGrid() {
  const { tracks, waiting, ranking } = await getJson("/api/review");
  grid.rankingKey = getRankingKey(ranking);
  replaceTracks(tracks);
  renderPendingCount(waiting);
}

async function restoreGrid({ trackIds, selectedId }) {
  const { tracks } = await getJson(buildTracksUrl("/api/tracks", trackIds, { crops: true }));
  replaceTracks(tracks, selectedId);
}

/** Update the cards. Those of erased tracks are removed. */
async function synchronizeTracks({ isLeased }) {
  const trackIds = getTrackIds();
  const url = buildTracksUrl("/api/tracks", trackIds, { lease: isLeased });
  const { tracks, waiting } = await getJson(url);
  mergeTracks(trackIds, tracks);
  renderPendingCount(waiting);
  return waiting;
}

/** Replace a finished or outdated grid, or else fill its free slots. */
async function refillGrid(pendingCount, ranking) {
  const unlabeledCount = grid.tracks.filter((track) => !track.label).length;
  const isReranked = ranking !== null && getRankingKey(ranking) !== grid.rankingKey;
  if (unlabeledCount === 0 || isReranked) {
    const hadCards = grid.tracks.length > 0;
    await loadNextGrid();
    if (hadCards) blockInput();
    if (unlabeledCount > 0) showReviewMessage("The grid has been ranked again for a new model.");
  } else if (grid.tracks.length < GRID_SIZE && pendingCount > unlabeledCount) {
    const { tracks } = await getJson(buildTracksUrl("/api/review", getTrackIds()));
    grid.tracks.push(...tracks);
    if (!grid.selectedTrack) selectNextUnlabeled();
  }
}

async function restoreSession() {
  await restoreGrid(savedSession);
  grid.rankingKey = savedSession.rankingKey;
  grid.undoSteps = savedSession.undoSteps;
  savedSession = null;
}

/** Bring the grid up to date. While another tab of the page is shown, only remove and update. */
async function refreshGrid() {
  const isShown = getCurrentTab() === "review";
  if (!isShown && grid.tracks.length === 0) return;
  try {
    if (savedSession) await enqueueAction(async () => savedSession && restoreSession());
    // Reranking takes a while, so it does not occupy the queue.
    const needsRanking = isShown && grid.tracks.length > 0;
    const ranking = needsRanking ? await postJson("/api/review/ranking", null) : null;
    if (ranking) renderRanking(ranking);
    await enqueueAction(async () => {
      const pendingCount = await synchronizeTracks({ isLeased: isShown });
      setCropsConcealed(getElement("grid"), false);
      if (isShown) await refillGrid(pendingCount, ranking);
    });
    clearError("review");
  } catch (error) {
    setCropsConcealed(getElement("grid"), true);
    // The status report explains a lost connection and a revoked token.
    if (error instanceof HttpError && error.status >= 500) showError("review", error.message);
  }
}

/** Apply the response to a change of `tracks`, and return those that the user must be told of. */
function applyChange(tracks, response) {
  mergeTracks(tracks.map(({ id }) => id), response.tracks);
  renderPendingCount(response.waiting);
  return tracks.filter(({ id }) => !response.changed_ids.includes(id));
}

function reportConflicts(prefix, tracks, response) {
  if (tracks.length === 0) return;
  const cause = describeConflict(response.tracks.find(({ id }) => id === tracks[0].id));
  const scope = tracks.length > 1 ? ` for ${tracks.length} cards` : "";
  const options = { isError: true, retentionMs: CONFLICT_RETENTION_MS };
  showReviewMessage(`${prefix}${scope}. ${cause}`, options);
  refreshGrid(); // Other cards have probably changed too.
}

/** Record the response to `labelsByTrack` as one undo step, and advance the selection. */
async function finishLabeling(labelsByTrack, response) {
  const step = { trackIds: getTrackIds(), selectedId: grid.selectedTrack?.id };
  const selectedTrack = grid.selectedTrack;
  const unchanged = applyChange([...labelsByTrack.keys()], response);
  const conflicts = unchanged.filter(
    (track) => !findTrack(track.id) || track.label !== labelsByTrack.get(track),
  );
  reportConflicts("The label was not saved", conflicts, response);

  const changed = response.tracks.filter(({ id }) => response.changed_ids.includes(id));
  if (changed.length > 0) {
    step.revisions = Object.fromEntries(changed.map(({ id, revision }) => [id, revision]));
    grid.undoSteps = [...grid.undoSteps, step].slice(-MAX_UNDO_STEPS);
  }
  const hasAdvanced = grid.selectedTrack && grid.selectedTrack !== selectedTrack;
  // The labels are saved, and `refreshGrid` repeats a failed load.
  if (!hasAdvanced && !selectNextUnlabeled()) await loadNextGrid().catch(() => selectTrack(null));
}

/** Return whether the user can have seen the selected card, and otherwise show why not. */
function checkInputAllowed() {
  const isBlocked = performance.now() < grid.inputBlockedUntil;
  if (!isBlocked && !isGridConcealed()) return true;
  const cause = isBlocked ? "The selected card had just changed." : "The site does not respond.";
  showReviewMessage(`The label was not saved. ${cause}`, { isError: true });
  scrollToSelection("nearest");
  return false;
}

function labelSelectedTrack(label) {
  if (!checkInputAllowed()) return;
  runUserAction(async () => {
    const track = grid.selectedTrack;
    if (!track) return;
    const revision = track.expectedRevision;
    const response = await (revision === null
      ? postJson("/api/labels", { [track.id]: label })
      : postJson(`/api/tracks/${track.id}/label`, { label, revision }));
    await finishLabeling(new Map([[track, label]]), response);
  });
}

/** Save the predictions of the unlabeled cards that the user has had on screen. */
function acceptGrid() {
  if (!checkInputAllowed()) return;
  const now = performance.now();
  const seenTracks = grid.tracks.filter((track) => track.acceptableTime <= now);
  const guessesByTrack = new Map(seenTracks.map((track) => [track, track.guess]));
  if (seenTracks.every((track) => track.label)) {
    if (grid.tracks.length > 0) showReviewMessage("Check the new cards, and then accept them.");
    return;
  }
  async function acceptSeenTracks() {
    const entries = [...guessesByTrack].filter(([track]) => !track.label);
    if (entries.length === 0) return;
    const labels = Object.fromEntries(entries.map(([track, guess]) => [track.id, guess]));
    const generation = grid.generation;
    await finishLabeling(new Map(entries), await postJson("/api/labels", labels));
    if (generation === grid.generation && grid.selectedTrack) {
      showReviewMessage("Accepted only the cards that have been on screen.");
    }
  }
  // The next screenful starts with the selected card.
  runUserAction(acceptSeenTracks, { scrollBlock: "start" });
}

/** Revert this tab's last step, except for the labels that have been changed since. */
function undoLastStep() {
  runUserAction(
    async () => {
      const step = grid.undoSteps.at(-1);
      if (!step) {
        showReviewMessage("This tab has nothing to undo. The Labels tab can correct any label.");
        return;
      }
      const response = await postJson("/api/labels/undo", step.revisions);
      grid.undoSteps.pop(); // After the request, so that a failed undo can be repeated.
      const tracks = Object.keys(step.revisions).map((id) => ({ id: Number(id) }));
      reportConflicts("Nothing was undone", applyChange(tracks, response), response);
      if (response.changed_ids.every(findTrack)) {
        selectTrack(findTrack(step.selectedId) ?? grid.selectedTrack);
      } else {
        await restoreGrid(step).catch(() => {}); // The undo itself is saved.
      }
    },
    { isCancelable: false },
  );
}
