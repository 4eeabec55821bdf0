// @ts-check
// Keeps a page current. An event is only the cue: the page is fetched again, and each of its
// `data-live` parts is swapped if it has changed. So a missed event or a restart loses nothing.

/** The least time between two fetches, in milliseconds. */
const CALM = 1000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const link = /** @type {HTMLElement} */ (document.querySelector("#link"));
const { source = location.href, subject } = main.dataset;

/** Each part as the server last sent it, so that what a person has opened or typed is no change. */
const served = new Map(parts(document).map((part) => [part.id, part.outerHTML]));
let rest = Number(main.dataset.rest) * 1000;
let timer = 0;
let fetchedAt = 0;
let isFetching = false;
let isBehind = false;
/** @type {EventSource | undefined} */
let stream;

/** @param {Document} page */
function parts(page) {
  return [...page.querySelectorAll("[data-live]")];
}

/** @param {number} delay */
function refreshIn(delay) {
  clearTimeout(timer);
  timer = window.setTimeout(refresh, delay);
}

function refreshSoon() {
  isBehind = true;
  refreshIn(fetchedAt + CALM - performance.now());
}

async function refresh() {
  if (isFetching) return;
  [isFetching, isBehind, fetchedAt] = [true, false, performance.now()];
  try {
    const answer = await fetch(source, { signal: AbortSignal.timeout(30_000) });
    // The session has ended, the search has found its run, or the page is gone.
    if (answer.redirected || [403, 404].includes(answer.status)) return location.assign(source);
    if (!answer.ok) throw new Error(answer.statusText);
    take(new DOMParser().parseFromString(await answer.text(), "text/html"));
    show(document.hidden || stream?.readyState === EventSource.OPEN);
    refreshIn(isBehind ? CALM : document.hidden ? 60_000 : rest);
  } catch {
    show(false);
    refreshIn(2 * CALM);
  }
  isFetching = false;
}

/** @param {Document} page */
function take(page) {
  document.title = page.title;
  rest = Math.max(Number(page.querySelector("main")?.dataset.rest) * 1000, CALM);
  for (const part of parts(page)) {
    const old = document.getElementById(part.id);
    if (old && served.get(part.id) !== part.outerHTML) {
      served.set(part.id, part.outerHTML);
      swap(old, part);
    }
  }
}

/**
 * Keeps the keyboard's place, and the graph's.
 * @param {Element} old
 * @param {Element} part
 */
function swap(old, part) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const href = focused?.getAttribute("href");
  const { scrollLeft = 0, scrollTop = 0 } = old.querySelector(".graph") ?? {};
  old.replaceWith(part);
  part.querySelector(".graph")?.scrollTo(scrollLeft, scrollTop);
  // Never a button: another one may have taken its place.
  const heir = focused && part.querySelector(href ? `[href="${CSS.escape(href)}"]` : "[tabindex]");
  if (heir instanceof HTMLElement || heir instanceof SVGElement) heir.focus({ preventScroll: true });
}

/** @param {boolean} isLive */
function show(isLive) {
  const text = isLive ? "Live" : "Reconnecting…";
  link.className = isLive ? "good" : "bad";
  if (link.textContent !== text) link.textContent = text;
}

/** A tab out of sight gives its connection back, since a browser allows only six to a host. */
function listen() {
  stream?.close();
  if (document.hidden) return;
  const own = new EventSource("/live");
  stream = own;
  own.onopen = () => {
    show(true);
    refreshSoon();
  };
  own.onmessage = ({ data }) => {
    if (!subject || data.split(" ").includes(subject)) refreshSoon();
  };
  own.onerror = () => {
    // The browser gives up for good after a proxy's error page.
    own.close();
    show(false);
    refreshSoon();
    setTimeout(() => stream === own && listen(), 2 * CALM);
  };
}

document.addEventListener("visibilitychange", listen);
document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  const open = document.querySelector("details[open]");
  if (event.key === "/" && search && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape" && open) {
    open.removeAttribute("open");
    open.querySelector("summary")?.focus();
  }
});
// A wide graph opens where the work is.
const graph = document.querySelector(".graph");
const front = graph?.querySelector(".bad, .ask, .busy")?.getBoundingClientRect();
if (graph && front)
  graph.scrollLeft = front.left + front.width / 2 - graph.clientWidth / 2 - graph.getBoundingClientRect().left;
listen();
refreshIn(rest);
