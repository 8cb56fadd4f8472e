// The rows of a camera's schedule. A window is `{ days, start, end }`, where day 0 is Monday.

const DAY_NAMES = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DEFAULT_WINDOW = { days: [0, 1, 2, 3, 4], start: "07:00", end: "19:00" };

function createWindowRow({ days, start, end }) {
  const dayButtons = DAY_NAMES.map((name, day) => {
    const toggle = ({ target }) => (target.ariaPressed = target.ariaPressed !== "true");
    return createButton(name, toggle, { "aria-pressed": days.includes(day) });
  });
  const createTimeInput = (label, value) =>
    createElement("input", { "type": "time", "required": "", "aria-label": label, value });
  function removeRow() {
    row.remove();
    renderScheduleState();
  }
  const row = createElement(
    "div",
    {},
    createElement("div", { class: "window-days" }, ...dayButtons),
    createElement(
      "div",
      { class: "window-times" },
      createTimeInput("Start", start),
      "to",
      createTimeInput("End", end),
      createButton("✕", removeRow, { "aria-label": "Remove these hours" }),
    ),
  );
  return row;
}

function renderScheduleState() {
  const isEmpty = getElement("schedule-windows").childElementCount === 0;
  getElement("schedule-empty").hidden = !isEmpty;
  getElement("timezone-field").hidden = isEmpty;
}

function loadSchedule(windows) {
  getElement("schedule-windows").replaceChildren(...windows.map(createWindowRow));
  renderScheduleState();
}

function readScheduleWindows() {
  return [...getElement("schedule-windows").children].map((row) => {
    const [start, end] = [...row.querySelectorAll("input")].map((input) => input.value);
    const days = [...row.querySelectorAll("[aria-pressed]")]
      .flatMap((button, day) => (button.ariaPressed === "true" ? [day] : []));
    return { days, start, end };
  });
}

/** Return the text of the `schedule` setting, or null for a camera that always counts. */
function formatSchedule(windows) {
  const texts = windows.map(({ days, start, end }) => {
    const dayNames = days.map((day) => DAY_NAMES[day].toLowerCase());
    return `${dayNames.join(",")} ${start}-${end === "00:00" ? "24:00" : end}`;
  });
  return texts.join("; ") || null;
}

function initializeScheduleEditor() {
  getElement("add-window").addEventListener("click", () => {
    getElement("schedule-windows").append(createWindowRow(DEFAULT_WINDOW));
    renderScheduleState();
  });
}
