// The Cameras tab: each camera's health and, for administrators, its live preview.

const PREVIEW_INTERVAL_MS = 1000;
const PREVIEW_TIMEOUT_MS = 4000;
const MAX_PREVIEW_MISSES = 3;
// A browser opens six connections to a host. Previews must not take those of the status.
const MAX_PREVIEW_REQUESTS = 3;
const CAMERA_STATE_NAMES = {
  connecting: "Connecting",
  watching: "Counting",
  down: "Down",
  finished: "Recording finished",
  paused: "Outside its schedule",
  stopped: "Stopped",
  stalled: "No recent frame",
  unknown: "Unknown",
};

// Tiles are reused between status updates, so that their images do not flicker.
const tilesByCameraName = new Map();
const canManageCameras = hasRole("administrator");
let settingsByCameraName = new Map();
let isSiteConnected = true;

function createCameraTile(name) {
  const tile = { name, camera: null, missCount: 0, isLoading: false, requestTime: 0 };
  tile.summary = createElement("div");
  tile.image = createElement("img", { alt: `Live preview of ${name}`, hidden: "" });
  tile.placeholder = createElement("p");
  tile.overlay = createSvgElement("svg", { class: "shapes" });
  const caption = createElement("figcaption", {}, tile.summary);
  tile.figure = createElement("figure", {}, caption);
  if (canManageCameras) {
    const { placeholder, image, overlay } = tile;
    tile.figure.prepend(createElement("div", { class: "preview" }, placeholder, image, overlay));
    const openEditor = () => runAction(() => openCameraEditor(tile));
    caption.append(createButton("Edit", openEditor, { "aria-label": `Edit ${name}` }));
    image.addEventListener("load", () => renderOverlay(tile));
  }
  return tile;
}

/** Return the state to show, which is `watching` only while reports and frames arrive. */
function getDisplayedState({ camera, missCount }) {
  if (!isSiteConnected) return "unknown";
  return camera.state === "watching" && missCount >= MAX_PREVIEW_MISSES ? "stalled" : camera.state;
}

function describeThroughput({ size, side, fps, rotation }) {
  const rotationText = rotation ? `, rotated by ${rotation}°` : "";
  return `${size} analyzed at ${side} px, ${fps} frames/s${rotationText}`;
}

function renderCameraTile(tile) {
  const { camera } = tile;
  const state = getDisplayedState(tile);
  const stateName = CAMERA_STATE_NAMES[state] ?? capitalize(state);
  if (state !== "watching") clearPreview(tile);
  tile.figure.className = state;
  setText(tile.placeholder, state === "watching" ? "" : stateName);
  const problem = isSiteConnected ? camera.problem : null;
  const summary = {
    stateName,
    throughput: state === "watching" ? describeThroughput(camera) : "",
    detail: problem ?? camera.address,
    problem,
  };
  renderRows(tile.summary, [summary], ({ throughput, detail }) =>
    createElement(
      "div",
      {},
      createElement("b", {}, camera.name),
      createStateLabel("", stateName),
      createElement("small", {}, throughput),
      createElement("small", { class: problem ? "problem" : "" }, detail),
    ),
  );
}

/** Draw the zones and the line over the preview. Both are centered and scaled to fit. */
function renderOverlay({ name, camera, image, overlay }) {
  const settings = settingsByCameraName.get(name)?.settings;
  const { naturalWidth: width, naturalHeight: height } = image;
  const view = { rotation: camera.rotation ?? 0, width, height };
  const shapes = settings && !image.hidden ? parseShapes(settings) : [];
  overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
  overlay.replaceChildren(...shapes.map((shape) => createShapeElement(shape, view)));
}

/** Show one tile for each entry of the status report's `cameras`. */
function renderCameras(cameras) {
  const tiles = cameras.map((camera) => {
    const tile = tilesByCameraName.get(camera.name) ?? createCameraTile(camera.name);
    if (camera.state !== "watching") tile.missCount = 0;
    return Object.assign(tile, { camera });
  });
  tilesByCameraName.clear();
  for (const tile of tiles) tilesByCameraName.set(tile.name, tile);
  tiles.forEach(renderCameraTile);
  const names = cameras.map((camera) => camera.name);
  renderRows(getElement("views"), names, (name) => tilesByCameraName.get(name).figure);
  getElement("no-cameras").hidden = cameras.length > 0;
}

async function refreshCameraSettings() {
  try {
    settingsByCameraName = new Map(Object.entries(await getJson("/api/cameras")));
  } catch (error) {
    console.error(error); // The next change of the cameras' states retries.
  }
}

/** Return the camera's latest frame as a JPEG blob, or null if it has none or does not respond. */
async function fetchPreview(camera, { blurred }) {
  try {
    const url = buildUrl("/api/view", { camera, blurred });
    const response = await sendRequest(url, { timeoutMs: PREVIEW_TIMEOUT_MS });
    const jpeg = await response.blob();
    return jpeg.size > 0 ? jpeg : null;
  } catch {
    return null;
  }
}

function clearPreview({ image, overlay }) {
  URL.revokeObjectURL(image.src);
  image.removeAttribute("src");
  image.hidden = true;
  overlay.replaceChildren();
}

function clearPreviews() {
  tilesByCameraName.forEach(clearPreview);
}

async function refreshPreview(tile) {
  const blurred = getElement("blur").checked;
  tile.isLoading = true;
  const jpeg = await fetchPreview(tile.name, { blurred });
  tile.isLoading = false;
  tile.missCount = jpeg ? 0 : tile.missCount + 1;
  // An unblurred frame that was requested before "Blur faces" was checked is dropped.
  const isAllowed = blurred || !getElement("blur").checked;
  if (jpeg && isAllowed && !document.hidden) {
    URL.revokeObjectURL(tile.image.src);
    tile.image.src = URL.createObjectURL(jpeg);
    tile.image.hidden = false;
  }
  renderCameraTile(tile);
}

function isInViewport(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return element.checkVisibility() && bottom > 0 && top < innerHeight;
}

/** Request the previews that are visible and due, the oldest first, within the request limit. */
function refreshPreviews() {
  if (document.hidden || getElement("camera-editor").open) return;
  const tiles = [...tilesByCameraName.values()];
  const dueTime = performance.now() - PREVIEW_INTERVAL_MS;
  const dueTiles = tiles
    .filter((tile) => isSiteConnected && tile.camera.state === "watching" && !tile.isLoading)
    .filter((tile) => !tile.requestTime || tile.requestTime <= dueTime)
    .filter((tile) => isInViewport(tile.figure))
    .sort((first, second) => first.requestTime - second.requestTime);
  const loadingCount = tiles.filter((tile) => tile.isLoading).length;
  for (const tile of dueTiles.slice(0, Math.max(MAX_PREVIEW_REQUESTS - loadingCount, 0))) {
    tile.requestTime = performance.now();
    refreshPreview(tile).then(refreshPreviews);
  }
}

/** Remove all frames at once, and request new ones. */
function restartPreviews() {
  clearPreviews();
  for (const tile of tilesByCameraName.values()) tile.requestTime = 0;
  refreshPreviews();
}

function initializePreviews() {
  getElement("blur").addEventListener("change", restartPreviews);
  document.addEventListener("visibilitychange", restartPreviews);
  addTabListener("cameras", restartPreviews);
  // An edit restarts the camera, so a change of state shows when settings may have changed.
  let previousStates = null;
  addStatusListener(({ cameras }) => {
    const states = JSON.stringify(cameras.map(({ name, state }) => [name, state]));
    if (states !== previousStates) refreshCameraSettings();
    previousStates = states;
    refreshPreviews();
  });
  startPolling(refreshPreviews, PREVIEW_INTERVAL_MS / 4);
}

addStatusListener((status) => {
  isSiteConnected = true;
  renderCameras(status.cameras);
});
addDisconnectListener(() => {
  isSiteConnected = false;
  for (const tile of tilesByCameraName.values()) {
    tile.missCount = 0;
    renderCameraTile(tile);
  }
});
if (canManageCameras) initializePreviews();
