// DOM, API and polling helpers. A page includes all of its scripts in one module, this one first.

const REQUEST_TIMEOUT_MS = 10_000;
const STATUS_INTERVAL_MS = 2000;
const STATUS_OVERDUE_MS = 4000;
const HTTP_UNPROCESSABLE = 422;
const HTTP_GATEWAY_STATUSES = [502, 503, 504];
const SERVICE_NAME = document.documentElement.dataset.service;

const token = new URLSearchParams(location.search).get("token");
const errorsBySource = new Map();

/** A response with an error status. `message` is a sentence for the user. */
class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A request that got no response in time. `method` is its HTTP method. */
class ConnectionError extends Error {
  constructor(method = "GET") {
    super(`The ${SERVICE_NAME} does not respond. Check that it runs, and any SSH tunnel.`);
    this.method = method;
  }
}

function getElement(id) {
  return document.getElementById(id);
}

/** Return the tab that the URL's fragment names, or the first tab if it names none. */
function getCurrentTab() {
  const tabs = [...document.querySelectorAll("[data-tab]")].map((section) => section.dataset.tab);
  return tabs.find((tab) => `#${tab}` === location.hash) ?? tabs[0];
}

/** Show the current tab and call `onShown`, now and whenever the fragment changes. */
function initializeTabs(onShown) {
  function showCurrentTab() {
    const currentTab = getCurrentTab();
    for (const section of document.querySelectorAll("[data-tab]")) {
      section.hidden = section.dataset.tab !== currentTab;
    }
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#${currentTab}` ? "page" : null;
    }
    onShown();
  }
  addEventListener("hashchange", showCurrentTab);
  showCurrentTab();
}

function capitalize(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function formatCount(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Capitalize and punctuate a message, unless it starts with a name, a key or a path. */
function formatSentence(text) {
  const sentence = /^[a-z]+ /.test(text) ? capitalize(text) : text;
  return /[.?!]$/.test(sentence) ? sentence : `${sentence}.`;
}

/** Format a fraction as a percentage, and null as a dash. */
function formatPercent(fraction) {
  return fraction == null ? "–" : `${(100 * fraction).toFixed(1)}%`;
}

/** Create an element. Strings in `children` become text nodes, so no input is parsed as HTML. */
function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createTableRow(cells, attributes = {}) {
  return createElement("tr", attributes, ...cells.map((cell) => createElement("td", {}, cell)));
}

/** Set an element's text. Unchanged text is kept, so a screen reader reads it once. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Make `path` relative to the page, which a reverse proxy may serve under a path prefix. */
function resolvePath(path) {
  return path.replace(/^\//, "");
}

function buildUrl(path, parameters) {
  return `${resolvePath(path)}?${new URLSearchParams(parameters)}`;
}

/** Explain an error response. Only the service's own plain-text messages are written for users. */
async function describeErrorResponse(response) {
  const { status } = response;
  const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain");
  const text = isPlainText ? (await response.text()).trim() : "";
  if (text && text !== response.statusText) return formatSentence(text);
  if (HTTP_GATEWAY_STATUSES.includes(status)) return new ConnectionError().message;
  if (status === HTTP_UNPROCESSABLE) {
    return `The ${SERVICE_NAME} rejected a value as invalid. Check the input, or reload the page.`;
  }
  return `The ${SERVICE_NAME} could not handle the request (HTTP ${status}). Check its log.`;
}

/**
 * Send an authorized request, and return the response with its whole body.
 *
 * It throws `HttpError` or `ConnectionError`. The timeout detects a connection that stays open,
 * such as a stalled SSH tunnel. `options` are those of `fetch`, and `timeoutMs`.
 */
async function sendRequest(url, { timeoutMs = REQUEST_TIMEOUT_MS, ...options } = {}) {
  const headers = { "Authorization": `Bearer ${token}`, "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(timeoutMs);
  let response;
  try {
    response = await fetch(resolvePath(url), { headers, signal, ...options });
    await response.clone().arrayBuffer(); // The connection can also fail within the body.
  } catch {
    throw new ConnectionError(options.method);
  }
  if (!response.ok) throw new HttpError(response.status, await describeErrorResponse(response));
  return response;
}

async function getJson(url, options = {}) {
  const response = await sendRequest(url, options);
  return response.json();
}

function postJson(url, body, options = {}) {
  return getJson(url, { method: "POST", body: JSON.stringify(body), ...options });
}

/** Show `message` in the error banner, in place of the previous one from `source`. */
function showError(source, message) {
  errorsBySource.set(source, message);
  renderErrorBanner();
}

function clearError(source) {
  errorsBySource.delete(source);
  renderErrorBanner();
}

function renderErrorBanner() {
  const banner = getElement("fault");
  setText(banner, [...errorsBySource.values()].join(" "));
  banner.hidden = errorsBySource.size === 0;
  document.documentElement.style.setProperty("--banner-height", `${banner.offsetHeight}px`);
}

let lastStatusTime = new Date();

/**
 * Return the status report, or null after showing why there is none.
 *
 * The page is marked as disconnected, and `onDisconnected` is called, as soon as the response is
 * overdue. The request continues, so a slow service still updates the page.
 */
async function fetchStatus(onDisconnected = () => {}) {
  function markDisconnected(error) {
    const staleness = `This page shows its state at ${lastStatusTime.toLocaleString()}.`;
    showError("status", `${error.message} ${staleness}`);
    document.body.classList.add("disconnected");
    onDisconnected();
  }
  const overdueTimer = setTimeout(() => markDisconnected(new ConnectionError()), STATUS_OVERDUE_MS);
  try {
    // One request may also fail because this computer was suspended.
    const status = await getJson("/api/status").catch(() => getJson("/api/status"));
    lastStatusTime = new Date();
    clearError("status");
    document.body.classList.remove("disconnected");
    return status;
  } catch (error) {
    markDisconnected(error);
    return null;
  } finally {
    clearTimeout(overdueTimer);
  }
}

/** Call `refresh` now, after each interval while the page is visible, and when it becomes so. */
async function startPolling(refresh, intervalMs) {
  let resume = null;
  document.addEventListener("visibilitychange", () => resume?.());
  while (true) {
    try {
      if (!document.hidden) await refresh();
    } catch (error) {
      // fetchStatus shows why requests fail. The next iteration retries.
      console.error(error);
    }
    await new Promise((resolve) => {
      resume = resolve;
      setTimeout(resolve, intervalMs);
    });
  }
}
