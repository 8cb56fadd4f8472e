// The Users tab: giving and revoking personal links.

const ROLE_NAMES = { viewer: "Viewer", reviewer: "Reviewer", administrator: "Administrator" };

/** Show a new user's link, or without arguments remove the previous one. */
function showNewLink(name = "", userToken = null) {
  const link = new URL(`?${new URLSearchParams({ token: userToken })}`, location.href);
  getElement("new-link").value = userToken ? link.href : "";
  getElement("new-link-panel").hidden = !userToken;
  setText(getElement("new-link-name"), name);
}

function openAddUserDialog() {
  const name = createElement("input", { required: "", maxlength: 64, autocomplete: "off" });
  const options = Object.entries(ROLE_NAMES).map(([value, text]) => new Option(text, value));
  const role = createElement("select", {}, ...options);
  openDialog({
    title: ["Add a user"],
    body: [
      createParagraph(createElement("label", {}, "Name", name)),
      createParagraph(createElement("label", {}, "Role ", role)),
    ],
    submitLabel: "Create the link",
    action: async () => {
      const response = await postJson("/api/users", { name: name.value, role: role.value });
      showNewLink(name.value, response.token);
      await refreshUsers();
    },
  });
}

function openRemoveUserDialog({ name }) {
  openDialog({
    title: ["Revoke the link of ", createElement("bdi", {}, name), "?"],
    body: [createParagraph("It stops working at once. The user's labels are kept.")],
    submitLabel: "Revoke",
    isDestructive: true,
    action: async () => {
      await postJson("/api/users/remove", { name });
      showNewLink();
      await refreshUsers();
    },
  });
}

async function refreshUsers() {
  if (getCurrentTab() !== "users") return;
  // The status report explains a failed request.
  const users = await getJson("/api/users").catch(() => null);
  if (!users) return;
  getElement("users").parentElement.hidden = users.length === 0;
  renderTable(getElement("users"), users, (user) => [
    createElement("bdi", {}, user.name),
    ROLE_NAMES[user.role],
    user.label_count.toLocaleString(),
    new Date(1000 * user.created_time).toLocaleDateString(undefined, { dateStyle: "medium" }),
    createButton("Revoke", () => openRemoveUserDialog(user), { class: "danger" }),
  ]);
}

getElement("add-user").addEventListener("click", openAddUserDialog);
getElement("new-link").addEventListener("focus", ({ target }) => target.select());
addEventListener("hashchange", () => showNewLink());
addTabListener("users", refreshUsers);
addStatusListener(refreshUsers);
