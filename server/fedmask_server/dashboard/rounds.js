// The Rounds tab: each round's outcome, its scores, and the sites that trained it.

const roundTable = new PagedTable("round", "/api/rounds", createRoundCells);

/** Format an interval of fractions, as in "86.2–94.3%". */
function formatPercentRange([low, high]) {
  return `${formatPercent(low).slice(0, -1)}–${formatPercent(high)}`;
}

/** Say why a round was published or not. Records of version 0.1.0 store no reason. */
function explainOutcome(record) {
  if (record.rejection) return `${capitalize(record.rejection)}.`;
  if (!record.published) return "It did not pass the sites' evaluation.";
  const checks = [];
  if (record.reference_accuracy !== null) checks.push("on the reference set");
  if (record.accuracy !== null) checks.push("at the sites");
  if (checks.length === 0) return "No check was required.";
  return `No significant loss ${checks.join(" or ")}.`;
}

function createOutcomeLabel(record) {
  return record.published
    ? createStateLabel("published", "Published")
    : createStateLabel("rejected", "Not published");
}

function createOutcome({ record, is_current: isCurrent, is_abandoned: isAbandoned }) {
  if (isAbandoned) {
    const label = createStateLabel("abandoned", "Abandoned by a rollback");
    const history = record.published ? "Was published." : "Was not published.";
    return createAnnotated(label, `${history} ${explainOutcome(record)}`);
  }
  const label = isCurrent
    ? createStateLabel("published", "Published, current")
    : createOutcomeLabel(record);
  return createAnnotated(label, explainOutcome(record));
}

function createScore(title, accuracy, interval) {
  const range = interval ? [" ", createElement("small", {}, formatPercentRange(interval))] : [];
  return createElement(
    "div",
    {},
    `${title} `,
    createElement("b", {}, formatPercent(accuracy)),
    ...range,
  );
}

function createSiteScores(record) {
  if (record.accuracy === null) return "Not evaluated";
  return createElement(
    "div",
    {},
    createScore("New", record.accuracy, record.accuracy_interval),
    createScore("Previous", record.published_accuracy, record.published_accuracy_interval),
    createElement("small", {}, `${record.scored.toLocaleString()} tracks or images`),
  );
}

function createReferenceScores(record) {
  if (record.reference_accuracy === null) return "Not checked";
  return createElement(
    "div",
    {},
    createScore("New", record.reference_accuracy),
    createScore("Previous", record.published_reference_accuracy),
  );
}

/** Create a collapsed list. Its items, which may be hundreds, are created when it is opened. */
function createCollapsedList(summary, createItems) {
  const details = createElement("details", {}, createElement("summary", {}, summary));
  const appendList = () => {
    const items = createItems().map((content) => createElement("li", {}, ...content));
    details.append(createElement("div", {}, createElement("ul", {}, ...items)));
  };
  details.addEventListener("toggle", appendList, { once: true });
  return details;
}

function createParticipants({ record, trained_by: names, included_rounds: includedRounds }) {
  const content = [
    createCollapsedList(`Trained by ${formatCount(names.length, "site")}`, () =>
      names.toSorted(nameCollator.compare).map((name) => [createSiteName(name)]),
    ),
  ];
  const absences = Object.entries(record.absent);
  if (absences.length > 0) {
    const createItems = () =>
      absences.map(([name, reason]) => [createSiteName(name), `: ${reason}`]);
    content.push(createCollapsedList(`${absences.length} absent`, createItems));
  }
  if (includedRounds.length > 0) {
    const note = `Includes the training since round ${includedRounds[0]}.`;
    content.push(createElement("small", {}, note));
  }
  return createElement("div", {}, ...content);
}

function createRoundCells(row) {
  const { record } = row;
  const openRollback = () => openRollbackDialog(record.round);
  return [
    createAnnotated(
      createElement("b", {}, `${record.round}`),
      `${record.seconds.toFixed(1)}\u00a0s`,
    ),
    createOutcome(row),
    createSiteScores(record),
    createReferenceScores(record),
    createParticipants(row),
    row.can_restore
      ? createActionButton("Roll back", `Roll back to version ${record.round}`, openRollback)
      : "",
  ];
}

function renderRoundControls(status) {
  getElement("restore-start").hidden = !status.can_restore_start;
  const names = [...status.sites.map((site) => site.name), ...status.revoked];
  renderRows(getElement("site-names"), names, (value) => createElement("option", { value }));
}
