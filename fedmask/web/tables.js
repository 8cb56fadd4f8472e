// Tables that update in place.

const rowCachesByParent = new WeakMap();

/**
 * Make `parent` hold `createRow(item)` for each item.
 *
 * An unchanged item keeps its element, and with it the focus, selected text and open details.
 */
function renderRows(parent, items, createRow) {
  const previousRows = rowCachesByParent.get(parent) ?? new Map();
  const rows = new Map();
  for (const item of items) {
    const key = JSON.stringify(item);
    rows.set(key, previousRows.get(key) ?? createRow(item));
  }
  for (const [key, row] of previousRows) if (!rows.has(key)) row.remove();
  let nextRow = parent.firstElementChild;
  for (const row of rows.values()) {
    if (row === nextRow) nextRow = row.nextElementSibling;
    else parent.insertBefore(row, nextRow);
  }
  rowCachesByParent.set(parent, rows);
}

/** Render a row for each item. Each cell gets its column's title, which narrow screens show. */
function renderTable(body, items, createCells) {
  const titles = [...body.parentElement.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  renderRows(body, items, (item) => {
    const row = createTableRow(createCells(item));
    for (const cell of row.cells) cell.dataset.label = titles[cell.cellIndex];
    return row;
  });
}

function createStateLabel(className, text) {
  return createElement("span", { class: `state ${className}` }, text);
}

/** Create a block with `content`, and below it each non-empty note in small print. */
function createAnnotated(content, ...notes) {
  const lines = notes.filter(Boolean).map((note) => createElement("div", { class: "hint" }, note));
  return createElement("div", {}, content, ...lines);
}
