// What the tabs of the site's page share. main.js calls the listeners.

const LABEL_NAMES = {
  no_mask: "No mask",
  mask: "Mask",
  incorrect: "Incorrect",
  not_a_face: "Not a face",
};

const statusListeners = [];
const disconnectListeners = [];
const tabListeners = [];

/** Call `listener` with each status report. */
function addStatusListener(listener) {
  statusListeners.push(listener);
}

/** Call `listener` whenever a request for the status report has failed. */
function addDisconnectListener(listener) {
  disconnectListeners.push(listener);
}

/** Call `listener` whenever `tab` is shown. */
function addTabListener(tab, listener) {
  tabListeners.push({ tab, listener });
}
