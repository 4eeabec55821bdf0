// @ts-check
// Keeps a page current. An event is only the cue: the page is fetched again, and each of its
// `data-live` parts is swapped if it has changed. So a missed event or a restart loses nothing.
// A part waits for as long as swapping it would take away or move what a person is using.

/** The least time between two fetches, in milliseconds. */
const CALM = 1000;
/** The service pings far more often than this. */
const SILENCE = 10_000;
/** A link counts as aimed at for this long after the pointer has moved. */
const AIMING = 2000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const link = /** @type {HTMLElement} */ (document.querySelector("#link"));
const held = /** @type {HTMLElement} */ (document.querySelector("#held"));
const { source = location.href, subject } = main.dataset;

/** Each part as the server last sent it, so that what a person has opened or typed is no change. */
const served = new Map(parts(document).map((part) => [part.id, part.outerHTML]));
/** @type {Map<string, Element>} */
const waiting = new Map();
let rest = Number(main.dataset.rest) * 1000;
let timer = 0;
let fetchedAt = 0;
let heardAt = 0;
let pointedAt = -AIMING;
let isFetching = false;
let isBehind = false;
/** @type {EventSource | undefined} */
let stream;

/** @param {Document} page */
function parts(page) {
  return [...page.querySelectorAll("[data-live]")];
}

/** @param {Response} answer */
async function parse(answer) {
  return new DOMParser().parseFromString(await answer.text(), "text/html");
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
    const isOver = answer.redirected || [403, 404].includes(answer.status);
    if (isOver && !main.querySelector(".ask-first[open]")) return location.assign(source);
    if (isOver || !answer.ok) throw new Error(answer.statusText);
    take(await parse(answer));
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
  waiting.clear();
  for (const part of parts(page)) {
    if (served.get(part.id) !== part.outerHTML) waiting.set(part.id, part);
  }
  swapWaiting();
}

function swapWaiting() {
  const isAiming = performance.now() - pointedAt < AIMING;
  const pointed = main.querySelector(`:is(button, summary, input${isAiming ? ", a" : ""}):hover`);
  for (const [id, part] of waiting) {
    const old = document.getElementById(id);
    if (old && !swap(old, /** @type {Element} */ (part.cloneNode(true)), pointed)) continue;
    served.set(id, part.outerHTML);
    waiting.delete(id);
  }
  const isHeld = waiting.size > 0 && !pointed?.matches("a");
  say(held, isHeld ? "Things have moved on. The part that you are using stays as it was until you leave it." : "");
}

/**
 * Returns false, and changes nothing, if it would disturb somebody.
 * @param {Element} old
 * @param {Element} part
 * @param {Element | null} pointed
 */
function swap(old, part, pointed) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const heir = focused && twin(focused, part);
  const selection = getSelection();
  const isSelected = selection && !selection.isCollapsed && selection.containsNode(old, true);
  if (old.querySelector("details[open]") || old.contains(pointed) || isSelected || (focused && !heir)) return false;

  for (const input of old.querySelectorAll("input:not([type=hidden])")) {
    const next = twin(input, part);
    if (input instanceof HTMLInputElement && next instanceof HTMLInputElement) next.value = input.value;
  }
  const scrolled = [...old.querySelectorAll(".graph, .resources, .table")].map((it) => [it.scrollLeft, it.scrollTop]);
  const [top, start] = [pointed?.getBoundingClientRect().top ?? 0, scrollY];
  const shift = () => (pointed?.getBoundingClientRect().top ?? 0) - top;
  old.replaceWith(part);
  scrollBy(0, shift());
  const isStill = Math.abs(shift()) < 1;
  if (!isStill) {
    part.replaceWith(old);
    scrollTo(scrollX, start);
  }
  (isStill ? part : old).querySelectorAll(".graph, .resources, .table").forEach((it, index) => {
    it.scrollTo(scrolled[index]?.[0] ?? 0, scrolled[index]?.[1] ?? 0);
  });
  const next = isStill ? heir : focused;
  if (next instanceof HTMLElement || next instanceof SVGElement) next.focus({ preventScroll: true });
  return isStill;
}

/**
 * The element of `part` that does the same. A control must also have the very same form.
 * @param {Element} element
 * @param {Element} part
 */
function twin(element, part) {
  /** @param {Element} it */
  const purpose = (it) =>
    it.getAttribute("href") ??
    (it.closest("details") ?? it.closest("form"))?.innerHTML.concat(it.outerHTML) ??
    it.getAttribute("class");
  return [...part.querySelectorAll(element.localName)].find((it) => purpose(it) === purpose(element));
}

/**
 * Sends a form without leaving the page, so that its text outlives a failure.
 * @param {SubmitEvent} event
 */
async function submit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const fields = [...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]);
  let problem = "runbell did not answer, so this may not have been done. Your text is kept; try again.";
  try {
    const answer = await fetch(form.getAttribute("action") ?? "", {
      method: "POST",
      body: new URLSearchParams(fields),
    });
    const isSignedOut = new URL(answer.url).pathname === "/login";
    if (answer.ok && !isSignedOut) return location.assign(answer.url);
    if (isSignedOut) problem = "Your sign-in has ended. Copy your text, and reload the page.";
    else problem = (await parse(answer)).querySelector("main.alone h1 + p")?.textContent ?? problem;
  } catch {}
  form.ariaBusy = null;
  form.querySelector("[role=alert]")?.remove();
  form.append(
    Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: problem }),
  );
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {boolean} isLive */
function show(isLive) {
  link.className = isLive ? "good" : "bad";
  say(link, isLive ? "Live" : "Reconnecting…");
}

/** A tab out of sight gives its connection back, since a browser allows only six to a host. */
function listen() {
  stream?.close();
  if (document.hidden) return;
  const own = new EventSource("/live");
  [stream, heardAt] = [own, performance.now()];
  own.onopen = () => {
    show(true);
    refreshSoon();
  };
  own.addEventListener("ping", () => {
    heardAt = performance.now();
  });
  own.onmessage = ({ data }) => {
    heardAt = performance.now();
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

setInterval(() => {
  swapWaiting();
  if (!document.hidden && performance.now() - heardAt > SILENCE) {
    show(false);
    listen();
  }
}, CALM / 2);
main.addEventListener("submit", submit);
document.addEventListener("visibilitychange", listen);
document.addEventListener("pointermove", () => {
  pointedAt = performance.now();
});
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
