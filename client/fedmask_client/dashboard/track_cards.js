// The card that shows a track in the Review and Labels tabs.
// A track is an object from the API; these scripts add its `card` element.

const REVIEW_LABEL_NAMES = { ...LABEL_NAMES, unclear: "Cannot tell" };

function formatUnixTime(seconds, dateStyle = "medium") {
  return new Date(1000 * seconds).toLocaleString(undefined, { dateStyle, timeStyle: "short" });
}

function createCropImages(track) {
  return track.crops.map((png) =>
    createElement("img", { src: `data:image/png;base64,${png}`, alt: "" }),
  );
}

function createTrackCard(track) {
  const title = `${track.camera}, ${formatUnixTime(track.time)}`;
  return createElement(
    "figure",
    { "data-track": track.id, title },
    createElement("div", { class: "crops" }, ...createCropImages(track)),
    createElement("figcaption"),
    createElement("small"),
  );
}

/** Show the track's label, or else its prediction, and below it `note`. */
function updateTrackCard({ card, label, guess }, note) {
  card.className = label ? `${label} saved` : guess;
  const caption = label ? `✓ ${REVIEW_LABEL_NAMES[label]}` : `${REVIEW_LABEL_NAMES[guess]}?`;
  setText(card.querySelector("figcaption"), caption);
  setText(card.querySelector("small"), note);
}

/** Copy a stored track's state, which has no crops, to a displayed track. */
function updateTrack(track, { crops, ...state }) {
  Object.assign(track, state);
}

/** Build the URL of a route that takes track IDs. */
function buildTracksUrl(path, trackIds, parameters = {}) {
  return buildUrl(path, [...trackIds.map((id) => ["id", id]), ...Object.entries(parameters)]);
}

/** Explain why a change to `track` was not stored. `stored` is undefined if it was erased. */
function describeConflict(stored) {
  if (!stored) return "This person's crops have been erased.";
  if (!stored.label) return "The card has been returned to the queue in the meantime.";
  const author = stored.user === currentUser.name ? "You, in another tab," : stored.user;
  return `${author} labeled the card “${REVIEW_LABEL_NAMES[stored.label]}” in the meantime.`;
}

/**
 * Hide or show the crops in `container`.
 *
 * They are hidden whenever the page cannot know whether they have been erased.
 */
function setCropsConcealed(container, isConcealed) {
  container.classList.toggle("concealed", isConcealed);
}
