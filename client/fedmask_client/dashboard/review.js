// The Review tab's keyboard and pointer input.

const DOUBLE_CLICK_MS = 500;
const LABELS_BY_KEY = new Map([
  ["n", "no_mask"],
  ["m", "mask"],
  ["i", "incorrect"],
  ["x", "not_a_face"],
  ["c", "unclear"],
  ["0", "no_mask"],
  ["1", "mask"],
  ["2", "incorrect"],
]);

/** Return the offset by which an arrow key moves the selection, or undefined for other keys. */
function getSelectionOffset(key) {
  const columnCount = getComputedStyle(getElement("grid")).gridTemplateColumns.split(" ").length;
  return { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[key];
}

function moveSelection(offset) {
  runUserAction(() => {
    const index = grid.tracks.indexOf(grid.selectedTrack) + offset;
    selectTrack(grid.tracks[Math.max(Math.min(index, grid.tracks.length - 1), 0)]);
  });
}

function handleReviewKey(event) {
  if (getCurrentTab() !== "review" || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  const offset = getSelectionOffset(event.key);
  const key = event.key.toLowerCase();
  if (offset) {
    moveSelection(offset);
  } else if (event.repeat) {
    // Auto-repeat would label unseen cards. A held Enter clicks the focused button repeatedly.
    if (key !== "enter") return;
  } else if (LABELS_BY_KEY.has(key)) {
    labelSelectedTrack(LABELS_BY_KEY.get(key));
  } else if (key === "a") {
    acceptGrid();
  } else if (key === "u") {
    undoLastStep();
  } else {
    return;
  }
  event.preventDefault();
}

/** Call `onClick` for each click on `button`, except for the second one of a double click. */
function addSingleClickListener(button, onClick) {
  let handledTime = -Infinity;
  button.addEventListener("click", (event) => {
    // `detail` keeps counting while the user clicks steadily, so later clicks are only throttled.
    const isThrottled = event.detail > 2 && event.timeStamp - handledTime < DOUBLE_CLICK_MS;
    if (event.detail === 2 || isThrottled) return;
    handledTime = event.timeStamp;
    onClick();
  });
}

addEventListener("keydown", handleReviewKey);
addEventListener("scroll", recordVisibleCards);
addEventListener("resize", recordVisibleCards);
for (const button of getElement("review-toolbar").querySelectorAll("[data-label]")) {
  addSingleClickListener(button, () => labelSelectedTrack(button.dataset.label));
}
addSingleClickListener(getElement("accept"), acceptGrid);
addSingleClickListener(getElement("undo"), undoLastStep);
getElement("grid").addEventListener("click", ({ target }) => {
  const track = grid.tracks.find(({ card }) => card?.contains(target));
  if (track) runUserAction(() => selectTrack(findTrack(track.id) ?? grid.selectedTrack));
});

document.addEventListener("visibilitychange", () => setCropsConcealed(getElement("grid"), true));
addDisconnectListener(() => setCropsConcealed(getElement("grid"), true));
addStatusListener((status) => renderPendingCount(status.tracks_to_review));
addEventListener("hashchange", refreshGrid);
startPolling(refreshGrid, STATUS_INTERVAL_MS);
