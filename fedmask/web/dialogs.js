// Actions, their notices, and the dialog of dialog.html in which they are confirmed.

let submitDialogAction = null;
let onActionFinished = null;

/** Show the result of the latest action. */
function showNotice(...content) {
  getElement("notice").replaceChildren(...content);
  if (content.length > 0) getElement("notice").scrollIntoView({ block: "nearest" });
}

/** Explain a failed action. Without a response, the service may still have applied it. */
function describeActionError(error) {
  const isUnanswered = error instanceof ConnectionError && error.method !== "GET";
  return isUnanswered ? `${error.message} It may still apply this action.` : error.message;
}

/** Run an action that needs no confirmation. */
async function runAction(action) {
  showNotice();
  clearError("action");
  try {
    await action();
  } catch (error) {
    showError("action", describeActionError(error));
  }
  await onActionFinished();
}

/** Open the dialog. It closes when `action` succeeds, and otherwise shows the error. */
function openDialog({ title, body, submitLabel, isDestructive = false, action }) {
  showNotice();
  clearError("action");
  submitDialogAction = action;
  getElement("dialog-title").replaceChildren(...title);
  getElement("dialog-body").replaceChildren(...body);
  getElement("dialog-error").hidden = true;
  getElement("dialog-submit").textContent = submitLabel;
  getElement("dialog-submit").className = isDestructive ? "danger" : "primary";
  setDialogBusy(false);
  getElement("dialog").showModal();
}

/** Disable both buttons while an action runs, since it can be neither repeated nor canceled. */
function setDialogBusy(isBusy) {
  getElement("dialog-form").ariaBusy = isBusy;
  for (const id of ["dialog-submit", "dialog-cancel"]) getElement(id).disabled = isBusy;
}

async function submitDialog(event) {
  event.preventDefault();
  const dialog = getElement("dialog");
  const action = submitDialogAction;
  // The user may close the dialog, and open another, while a long action runs.
  const isOpen = () => dialog.open && submitDialogAction === action;
  setDialogBusy(true);
  try {
    await action();
    if (isOpen()) dialog.close();
    getElement("notice").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (isOpen()) {
      getElement("dialog-error").textContent = describeActionError(error);
      getElement("dialog-error").hidden = false;
    } else {
      showError("action", describeActionError(error));
    }
  } finally {
    if (submitDialogAction === action) setDialogBusy(false);
  }
  await onActionFinished();
}

function createParagraph(...content) {
  return createElement("p", {}, ...content);
}

function createButton(text, onClick, attributes = {}) {
  const button = createElement("button", { type: "button", ...attributes }, text);
  button.addEventListener("click", onClick);
  return button;
}

/** Connect the dialog. `refresh` is awaited after each action, also after one that failed. */
function initializeDialog(refresh) {
  onActionFinished = refresh;
  getElement("dialog-cancel").addEventListener("click", () => getElement("dialog").close());
  getElement("dialog-form").addEventListener("submit", submitDialog);
}
