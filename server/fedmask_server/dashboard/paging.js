// Paging through a list that only grows at its newest end.

const SEARCH_DELAY_MS = 200;

/** Create a site's name, isolated so that right-to-left text does not reorder its neighbors. */
function createSiteName(name) {
  return createElement("bdi", {}, name);
}

/** A table over an API's pages. Its elements' IDs are `prefix` with "-rows", "-search" and so on. */
class PagedTable {
  #cursors = []; // the `before` parameter of each page after the first, up to the current one
  #nextCursor = null;
  #latestRequestId = 0;

  constructor(prefix, path, createCells) {
    this.path = path;
    this.createCells = createCells;
    this.getPart = (suffix) => getElement(`${prefix}-${suffix}`);
    this.getPart("older").addEventListener("click", () => {
      if (this.#nextCursor !== null) this.#showPage([...this.#cursors, this.#nextCursor]);
    });
    this.getPart("newer").addEventListener("click", () => {
      this.#showPage(this.#cursors.slice(0, -1));
    });
    let searchTimer;
    this.getPart("search").addEventListener("input", () => {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(() => this.#showPage([]), SEARCH_DELAY_MS);
    });
  }

  /** Fetch and render the current page. A response that a later request overtook is dropped. */
  async refresh() {
    const requestId = ++this.#latestRequestId;
    const parameters = { search: this.getPart("search").value.trim() };
    if (this.#cursors.length > 0) parameters.before = this.#cursors.at(-1);
    const page = await getJson(buildUrl(this.path, parameters));
    if (requestId !== this.#latestRequestId) return;
    this.#nextCursor = page.next_cursor;
    renderTable(this.getPart("rows"), page.items, this.createCells);
    this.getPart("empty").hidden = page.items.length > 0;
    this.getPart("older").disabled = page.next_cursor === null;
    this.getPart("newer").disabled = this.#cursors.length === 0;
  }

  #showPage(cursors) {
    this.#cursors = cursors;
    this.#nextCursor = null;
    scrollTo({ top: 0 });
    reloadCurrentTab();
  }
}
