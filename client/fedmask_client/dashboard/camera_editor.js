// The dialogs that add, edit and remove a camera.

const DEFAULT_ASPECT_RATIO = 16 / 9;
// Saving waits for the database, which other writers may hold for a while.
const SAVE_TIMEOUT_MS = 60_000;

const shapeEditor = new ShapeEditor();

/** The open editor's `name`, its `initialValues`, and its latest `frame`; null if it is closed. */
let editorState = null;

function openAddCameraDialog() {
  const address = createElement("input", {
    required: "",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    inputmode: "url",
    placeholder: "rtsp://user:password@10.0.0.5/stream",
  });
  const name = createElement("input", { autocomplete: "off", placeholder: "Main entrance" });
  const collect = createElement("input", { type: "checkbox", checked: "" });
  const createHint = (text) => createElement("p", { class: "hint" }, text);
  openDialog({
    title: ["Add a camera"],
    body: [
      createElement("label", {}, "Name", name),
      createElement("label", {}, "Address", address),
      createHint(
        "An RTSP or HTTP URL, or a USB device such as /dev/video0. A password is stored " +
          "encrypted, and is never shown again.",
      ),
      createElement("label", {}, collect, " Store face crops for review"),
      createHint("A few small, encrypted crops of each person. Without them, it only counts."),
    ],
    submitLabel: "Add the camera",
    action: async () => {
      const settings = { collect: collect.checked };
      const body = { name: name.value, address: address.value, settings };
      const camera = await postCameraAction("add", body);
      address.value = "";
      showNotice(`Added ${camera.name}. Use Edit to draw zones or a counting line.`);
    },
  });
}

async function postCameraAction(action, body) {
  const response = await postJson(`/api/cameras/${action}`, body, { timeoutMs: SAVE_TIMEOUT_MS });
  refreshCameraSettings();
  return response;
}

function openRemoveCameraDialog() {
  const { name } = editorState;
  openDialog({
    title: [`Remove ${name}?`],
    body: [
      createParagraph("It stops counting, and its address, zones and schedule are deleted."),
      createParagraph("Its counts, crops and labels are kept. You can erase them on the Data tab."),
    ],
    submitLabel: "Remove the camera",
    isDestructive: true,
    action: async () => {
      await postCameraAction("remove", { name });
      getElement("camera-editor").close();
      showNotice(`Removed ${name}.`);
    },
  });
}

function listSettingInputs() {
  return [...getElement("editor-form").querySelectorAll("[name]")];
}

function readSettingInput(input) {
  if (input.type === "checkbox") return input.checked;
  const text = input.value.trim();
  if (text === "") return null;
  const isNumber = input.type === "number" || (input.name === "rotate" && text !== "auto");
  return isNumber ? Number(text) : text;
}

function readEditorValues() {
  const entries = listSettingInputs().map((input) => [input.name, readSettingInput(input)]);
  return {
    ...Object.fromEntries(entries),
    ...serializeShapes(shapeEditor.shapes),
    schedule: formatSchedule(readScheduleWindows()),
  };
}

/** Return the settings that the user changed. Sending only those keeps others' changes. */
function readChangedSettings() {
  const values = readEditorValues();
  const changes = Object.fromEntries(
    Object.entries(values).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(editorState.initialValues[key]),
    ),
  );
  if ("line" in changes || "direction" in changes) {
    Object.assign(changes, { line: values.line, direction: values.direction });
  }
  return changes;
}

function renderTimezoneOptions({ local, names }, selectedName) {
  const allNames = [...new Set([...names, selectedName])].filter(Boolean);
  const options = allNames.map((name) => new Option(name));
  const select = getElement("editor-form").elements.timezone;
  select.replaceChildren(new Option(`This site's (${local})`, ""), ...options);
}

async function openCameraEditor(tile) {
  const requests = [getJson("/api/cameras"), getJson("/api/timezones")];
  const [settingsByName, timezones] = await Promise.all(requests);
  if (!Object.hasOwn(settingsByName, tile.name)) throw new Error(`${tile.name} has been removed.`);
  const { settings, windows } = settingsByName[tile.name];
  renderTimezoneOptions(timezones, settings.timezone);
  for (const input of listSettingInputs()) {
    input[input.type === "checkbox" ? "checked" : "value"] = settings[input.name] ?? "";
  }
  loadSchedule(windows);
  shapeEditor.loadShapes(parseShapes(settings));
  editorState = { name: tile.name, initialValues: readEditorValues(), frame: null };
  setText(getElement("editor-title"), `Edit ${tile.name}`);
  setText(getElement("editor-current-address"), `Now: ${tile.camera.address}`);
  getElement("editor-address").value = "";
  getElement("editor-error").hidden = true;
  renderEditorFrame();
  getElement("camera-editor").showModal();
  await refreshEditorFrame();
}

/** Draw the latest frame, which is upright by its own `rotation`, at the chosen rotation. */
function renderEditorFrame() {
  const { frame } = editorState;
  const choice = readSettingInput(getElement("editor-form").elements.rotate);
  const rotation = choice === "auto" ? frame?.rotation ?? 0 : choice;
  const angle = rotation - (frame?.rotation ?? 0);
  const size = frame ? [frame.bitmap.width, frame.bitmap.height] : [DEFAULT_ASPECT_RATIO, 1];
  const [width, height] = angle % 180 === 0 ? size : size.toReversed();
  getElement("stage-frame").style.setProperty("--aspect-ratio", width / height);
  setText(getElement("stage-message"), frame ? "" : "A frame appears while the camera counts.");
  const canvas = Object.assign(getElement("stage-image"), { width, height });
  if (frame) {
    const context = canvas.getContext("2d");
    context.translate(width / 2, height / 2);
    context.rotate((angle * Math.PI) / 180);
    context.drawImage(frame.bitmap, -size[0] / 2, -size[1] / 2);
  }
  shapeEditor.setRotation(rotation);
}

/** Fetch a frame for the editor. Its faces are always blurred, and it stays if the next fails. */
async function refreshEditorFrame() {
  const state = editorState;
  const camera = tilesByCameraName.get(state?.name)?.camera;
  if (camera?.state !== "watching") return;
  const jpeg = await fetchPreview(state.name, { blurred: true });
  const bitmap = jpeg && (await createImageBitmap(jpeg));
  if (!bitmap || state !== editorState) return;
  state.frame?.bitmap.close();
  state.frame = { bitmap, rotation: camera.rotation ?? 0 };
  renderEditorFrame();
}

function validateEditor() {
  if (!shapeEditor.commitDraft()) {
    throw new Error("The zone or line is unfinished. Add more points, or stop drawing.");
  }
  if (readScheduleWindows().some((window) => window.days.length === 0)) {
    throw new Error("Choose at least one day for each of the counting hours.");
  }
}

async function saveCamera(event) {
  event.preventDefault();
  const state = editorState;
  const { name } = state;
  getElement("editor-save").disabled = true;
  try {
    validateEditor();
    const address = getElement("editor-address").value;
    await postCameraAction("edit", { name, address, settings: readChangedSettings() });
    if (state === editorState) getElement("camera-editor").close();
    showNotice(`Saved ${name}.`);
  } catch (error) {
    const message = `${name} was not saved. ${describeActionError(error)}`;
    if (state !== editorState) showError("action", message);
    setText(getElement("editor-error"), message);
    getElement("editor-error").hidden = state !== editorState;
  } finally {
    getElement("editor-save").disabled = false;
  }
}

/** Ask before the Escape key discards changes. */
function confirmDiscard(event) {
  const changeCount = Object.keys(readChangedSettings()).length;
  if (changeCount === 0 && getElement("editor-address").value === "") return;
  event.preventDefault();
  openDialog({
    title: ["Discard the changes?"],
    body: [],
    submitLabel: "Discard",
    isDestructive: true,
    action: () => getElement("camera-editor").close(),
  });
}

function initializeCameraEditor() {
  const dialog = getElement("camera-editor");
  const form = getElement("editor-form");
  getElement("add-camera").addEventListener("click", openAddCameraDialog);
  getElement("remove-camera").addEventListener("click", openRemoveCameraDialog);
  getElement("editor-cancel").addEventListener("click", () => dialog.close());
  dialog.addEventListener("cancel", confirmDiscard);
  dialog.addEventListener("close", () => {
    if (dialog.open) return; // The event is queued, so another camera may be open by now.
    editorState = null;
    getElement("editor-address").value = "";
  });
  form.addEventListener("submit", saveCamera);
  form.elements.rotate.addEventListener("change", renderEditorFrame);
  // A browser cannot show why a hidden field is invalid.
  const revealField = ({ target }) => target.closest("details")?.setAttribute("open", "");
  form.addEventListener("invalid", revealField, { capture: true });
  initializeScheduleEditor();
  startPolling(refreshEditorFrame, PREVIEW_INTERVAL_MS);
}

initializeCameraEditor();
