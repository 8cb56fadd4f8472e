// The Sites tab: every enrolled, invited and revoked site, with those that need attention first.

const SITE_STATE_NAMES = {
  late: "Late",
  offline: "Offline",
  expired: "Invite expired",
  absent: "Absent",
  invited: "Invited",
  online: "Online",
  revoked: "Revoked",
};
const ATTENTION_STATES = ["late", "offline", "expired", "absent"];

const nameCollator = new Intl.Collator([], { numeric: true });

function getEnrolledState(site) {
  if (!site.online) return { state: "offline" };
  if (site.late) return { state: "late", reason: site.late };
  if (site.absent) return { state: "absent", reason: site.absent };
  return { state: "online" };
}

/** List all sites of a status report, ordered by state and then by name. */
function listSites(status) {
  const sites = [
    ...status.sites.map((site) => ({ ...site, ...getEnrolledState(site) })),
    ...status.invited.map((name) => ({ name, state: "invited" })),
    ...status.expired.map((name) => ({ name, state: "expired" })),
    ...status.revoked.map((name) => ({ name, state: "revoked" })),
  ];
  const states = Object.keys(SITE_STATE_NAMES);
  return sites.sort(
    (a, b) =>
      states.indexOf(a.state) - states.indexOf(b.state) || nameCollator.compare(a.name, b.name),
  );
}

function createSiteStateLabel({ state }) {
  return createStateLabel(state, SITE_STATE_NAMES[state]);
}

function createSiteActions(site) {
  if (site.state === "revoked") return "";
  const buttons = [
    createActionButton("Revoke", `Revoke ${site.name}`, () => openRevokeDialog(site)),
  ];
  if (site.state === "expired") {
    const openInvite = () => openInviteDialog(site.name);
    buttons.unshift(
      createActionButton("Invite again", `Invite ${site.name} again`, openInvite),
      " ",
    );
  }
  return createElement("div", {}, ...buttons);
}

function createSiteCells(site) {
  return [
    createSiteName(site.name),
    createAnnotated(createSiteStateLabel(site), site.reason),
    site.version ?? "",
    `${site.model_version ?? ""}`,
    site.fingerprint ? createElement("code", {}, site.fingerprint) : "",
    createSiteActions(site),
  ];
}

function renderSites() {
  if (!latestStatus) return;
  const sites = listSites(latestStatus);
  for (const option of getElement("site-state").options) {
    const count = sites.filter((site) => !option.value || site.state === option.value).length;
    setText(option, `${SITE_STATE_NAMES[option.value] ?? "All states"} (${count})`);
  }
  const search = getElement("site-search").value.trim().toLowerCase();
  const state = getElement("site-state").value;
  const matchingSites = sites.filter(
    (site) =>
      (!state || site.state === state) &&
      [site.name, site.version, site.fingerprint].some((text) =>
        text?.toLowerCase().includes(search),
      ),
  );
  renderTable(getElement("site-rows"), matchingSites, createSiteCells);
  const summary = `Showing ${matchingSites.length} of ${sites.length}.`;
  setText(getElement("site-count"), sites.length > 0 ? summary : "No site has been invited yet.");
}

function initializeSitesTab() {
  for (const value of ["", ...Object.keys(SITE_STATE_NAMES)]) {
    getElement("site-state").append(createElement("option", { value }));
  }
  getElement("site-state").addEventListener("change", renderSites);
  getElement("site-search").addEventListener("input", renderSites);
}
