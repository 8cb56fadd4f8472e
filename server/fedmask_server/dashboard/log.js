// The Log tab: the whole audit log.

const eventTable = new PagedTable("event", "/api/events", createEventCells);

function createEventCells({ time, kind, detail, source }) {
  const origin = source ? [" ", createElement("small", {}, `from the ${source}`)] : [];
  return [time, createElement("span", {}, kind, ...origin), detail];
}
