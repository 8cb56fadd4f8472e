// The entry point: it switches tabs, and polls the status report that several tabs show.

function renderTitle(siteName) {
  const title = siteName ? `fedmask site: ${siteName}` : "fedmask site";
  document.title = title;
  getElement("title").textContent = title;
}

/** Show the warnings on every tab. */
function renderWarnings(warnings) {
  const banner = getElement("warnings");
  setText(banner, warnings.map(formatSentence).join(" "));
  banner.hidden = warnings.length === 0;
}

async function refreshStatus() {
  const status = await fetchStatus(() => disconnectListeners.forEach((listener) => listener()));
  if (status) statusListeners.forEach((listener) => listener(status));
}

addStatusListener((status) => {
  renderTitle(status.site);
  renderWarnings([...status.warnings, ...status.store.problems]);
});
initializeDialog(refreshStatus);
initializeTabs(() => {
  showNotice();
  clearError("action");
  for (const { tab, listener } of tabListeners) {
    if (tab === getCurrentTab()) listener();
  }
});
startPolling(refreshStatus, STATUS_INTERVAL_MS);
