// The user of this page. The server enforces the roles; the page only hides what they forbid.

const currentUser = { name: {{ user.name | tojson }}, roles: {{ user_roles | tojson }} };

/** Return whether the user's role is or includes `role`: viewer, reviewer or administrator. */
function hasRole(role) {
  return currentUser.roles.includes(role);
}
