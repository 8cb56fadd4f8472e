// The entry point. It polls the status, and refreshes the current tab when the audit log grows.

// A new daily sum adds no audit event, so the Mask rate tab is also refreshed at this interval.
const FLEET_INTERVAL_MS = 30_000;
const REFRESHERS_BY_TAB = {
  overview: refreshOverview,
  rounds: () => roundTable.refresh(),
  rates: refreshFleetRates,
  log: () => eventTable.refresh(),
};

let latestStatus = null;
let renderedRevision = null;

function renderHeader(status) {
  document.title = `fedmask server ${status.address}`;
  setText(getElement("address"), `${status.version} at ${status.address}`);
  setText(getElement("activity"), capitalize(status.activity));
  getElement("pause").hidden = status.paused || status.restore !== null;
  getElement("resume").hidden = !status.paused || status.restore !== null;
  getElement("confirm-roster").hidden = status.restore === null;
  getElement("warnings").hidden = status.restore === null;
  if (status.restore) {
    const warning = `${capitalize(status.restore.detail)}. Rounds wait until you confirm the roster.`;
    setText(getElement("warnings"), warning);
  }
}

/** Fetch the current tab's reports, unless they are up to date. A failure is retried next time. */
async function refreshCurrentTab() {
  if (!latestStatus) return;
  const tab = getCurrentTab();
  if (tab === "sites") renderSites();
  const period = tab === "rates" ? Math.floor(Date.now() / FLEET_INTERVAL_MS) : 0;
  const revision = [tab, latestStatus.last_event_id, period].join();
  if (revision === renderedRevision) return;
  renderedRevision = revision;
  try {
    await REFRESHERS_BY_TAB[tab]?.();
    clearError("tab");
  } catch (error) {
    renderedRevision = null;
    showError("tab", `This tab could not be updated. ${error.message}`);
  }
}

function reloadCurrentTab() {
  renderedRevision = null;
  return refreshCurrentTab();
}

async function refreshPage() {
  const status = await fetchStatus();
  if (status) {
    latestStatus = status;
    renderHeader(status);
    renderOverview(status);
    renderRoundControls(status);
    // It is not awaited, so that loading the chart library does not delay the next status.
    refreshCurrentTab();
  } else {
    renderedRevision = null;
    clearError("tab");
  }
  for (const button of document.querySelectorAll(".action")) button.disabled = status === null;
}

initializeDialog(refreshPage);
initializeActions();
initializeSitesTab();
initializeTabs(reloadCurrentTab);
startPolling(refreshPage, STATUS_INTERVAL_MS);
