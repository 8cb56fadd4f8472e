// The operator's actions. Those that cannot be undone are confirmed in a dialog.

async function postAction(path, body = {}) {
  const { message } = await postJson(path, body);
  showNotice(message);
}

/** Save the invite as a file. The notice keeps a link to it, since the server stores no copy. */
function downloadInvite({ site, expires, content }) {
  // With a text type, a browser may append that type's extension to the file name.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const link = createElement(
    "a",
    { href, download: `${site}.invite` },
    createSiteName(site),
    ".invite",
  );
  const expiry = new Date(expires).toLocaleString();
  showNotice("Downloaded ", link, `. Send it privately: it admits one site until ${expiry}.`);
  link.click();
}

function openInviteDialog(siteName = "") {
  const input = createElement("input", { required: "", autocomplete: "off", dir: "auto" });
  input.value = siteName;
  openDialog({
    title: ["Invite a site"],
    body: [
      createElement("label", {}, "Site name", input),
      createParagraph(
        "The invite file admits one site, once. It replaces any pending invite for this name.",
      ),
    ],
    submitLabel: "Create the invite",
    action: async () => downloadInvite(await postJson("/api/invite", { site: input.value })),
  });
}

function openRevokeDialog(site) {
  const consequence = site.fingerprint
    ? "The site is excluded at once, and this name can never join again. What it has already " +
      "contributed stays in the model, unless you roll back."
    : "Its invite stops working. The name can be invited again.";
  openDialog({
    title: ["Revoke ", createSiteName(site.name), "?"],
    body: [createParagraph(consequence)],
    submitLabel: "Revoke",
    isDestructive: true,
    action: () => postAction("/api/revoke", { site: site.name }),
  });
}

function openRollbackDialog(version) {
  const consequence =
    `Every site gets version ${version}, and training continues from it. ` +
    "Later rounds are abandoned, and a round that is under way is dropped.";
  openDialog({
    title: [`Roll back to version ${version}?`],
    body: [createParagraph(consequence)],
    submitLabel: "Roll back",
    isDestructive: true,
    action: () => postAction("/api/rollback", { version }),
  });
}

function openRosterDialog(status) {
  const items = listSites(status)
    .filter((site) => site.fingerprint || site.state === "invited")
    .map((site) => {
      const identity = createElement("code", {}, site.fingerprint ?? "pending invite");
      return createElement("li", {}, createSiteName(site.name), ": ", identity);
    });
  openDialog({
    title: ["Confirm the roster"],
    body: [
      createParagraph("These sites will be admitted. First revoke any that should not be."),
      createElement("ul", {}, ...items),
    ],
    submitLabel: "Confirm and resume",
    action: () => postAction("/api/resume", { confirms_roster: true }),
  });
}

function createActionButton(text, accessibleName, onClick) {
  return createButton(text, onClick, { "class": "action", "aria-label": accessibleName });
}

function initializeActions() {
  const handlersById = {
    "invite": () => openInviteDialog(),
    "pause": () => runAction(() => postAction("/api/pause")),
    "resume": () => runAction(() => postAction("/api/resume")),
    "confirm-roster": () => openRosterDialog(latestStatus),
    "restore-start": () => openRollbackDialog(0),
  };
  for (const [id, handler] of Object.entries(handlersById)) {
    getElement(id).addEventListener("click", handler);
  }
}
