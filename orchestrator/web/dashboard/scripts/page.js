"use strict";
// Signs in, and keeps the view of the address current.
// The token is kept by this tab alone, and never as a cookie, so no other site can make a request carry it.
const byId = (id) => document.getElementById(id);
const [view, signIn, notice, trouble] = ["view", "sign-in", "notice", "trouble"].map(byId);
let clockOffset = 0;
let latest = 0;
let shownPlace;
let timer;

function ask(path, method = "GET", body = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(method === "GET" ? 20000 : 120000) });
}

async function causeOf(response) {
  const text = await response.text();
  try {
    return parsed(text).getElementById("cause")?.textContent ?? JSON.parse(text).message;
  } catch {
    return `The server answered ${response.status}.`;
  }
}

function parsed(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

function formatTimes(root) {
  const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const seconds = Math.round((moment - Date.now() - clockOffset) / 1000);
    const [unit, size] = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]].find(([, n]) => Math.abs(seconds) >= 2 * n || n === 1);
    const span = `${Math.floor(Math.abs(seconds) / size)}${unit}`;
    time.title = dates.format(moment);
    time.textContent = "clock" in time.dataset ? time.title : "age" in time.dataset ? span : seconds > 0 ? `in ${span}` : `${span} ago`;
  }
}

// Idiomorph reuses no element for another id, so a click under way cannot land on the wrong command.
function identify(root) {
  const counts = new Map();
  for (const element of root.querySelectorAll("[data-key], [href]")) {
    const key = encodeURIComponent(element.dataset.key ?? element.getAttribute("href"));
    const path = `${element.parentElement?.closest("[id]")?.id ?? ""}/${element.localName}:${key}`;
    counts.set(path, (counts.get(path) ?? 0) + 1);
    element.id ||= `${path}:${counts.get(path)}`;
  }
}

function update(wanted) {
  // Idiomorph looks for each new element among all its siblings, which takes many seconds in a map of thousands.
  const added = [...wanted.querySelectorAll("[id]")].filter((each) => !byId(each.id));
  if (added.length > 200) view.querySelectorAll(".cells").forEach((cells) => cells.replaceChildren());
  // These keep typed text, and an open <details>.
  const callbacks = {
    beforeNodeMorphed: (shown, twin) => !shown.isEqualNode(twin),
    beforeAttributeUpdated: (name) => name !== "open",
  };
  Idiomorph.morph(view, wanted.childNodes, { morphStyle: "innerHTML", callbacks });
}

// If the focused element goes, the focus stays in what was around it.
function keepingFocus(change) {
  const around = [];
  for (let each = document.activeElement; each; each = each.parentElement) around.push(each);
  change();
  const nearest = around.find((each) => each.isConnected);
  if (nearest === document.activeElement || nearest === document.body) return;
  if (nearest !== around[0]) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

function show(html, place) {
  const wanted = parsed(html);
  formatTimes(wanted);
  identify(wanted);
  keepingFocus(() => update(wanted));
  if (place !== shownPlace) {
    // After Back, the boxes must say what the list is filtered by.
    view.querySelectorAll("form").forEach((form) => form.reset());
    if (shownPlace !== undefined && place.split("?")[0] !== shownPlace.split("?")[0]) view.querySelector("main").focus();
    document.title = `${view.querySelector("h2")?.textContent.split(":")[0] ?? ""} - Orchestrator`;
  }
  shownPlace = place;
  showSelection();
}

function askForToken(cause) {
  trouble.textContent = sessionStorage.getItem("token") ? cause : "";
  sessionStorage.clear();
  selected.clear();
  planner.close();
  view.replaceChildren();
  signIn.elements.token.focus();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest;
  const given = location.hash.match(/^#token=(.+)/);
  if (given) {
    sessionStorage.setItem("token", given[1]);
    history.replaceState(null, "", "#/");
  }
  const place = location.hash.match(/^#\/([a-z0-9-]*(?:\/[^/\\?]+)?(?:\?.*)?)$/)?.[1] ?? "";
  let cause = "";
  try {
    const response = await ask(`ui/${place}`);
    // During an outage, what was last seen of this place is worth more than a page about the outage.
    const isPage = response.headers.get("Content-Type")?.startsWith("text/html") && response.status !== 401;
    const isShown = isPage && (response.status < 500 || (place !== shownPlace && response.status === 503));
    const body = await (isShown ? response.text() : causeOf(response));
    if (request !== latest) return;
    signIn.hidden = response.status !== 401;
    if (!signIn.hidden) return askForToken(body);
    if (response.ok) clockOffset = new Date(response.headers.get("Orchestrator-Time")) - Date.now();
    if (isShown) show(body, place);
    else cause = body;
  } catch {
    cause = "The server cannot be reached. What is shown may be out of date.";
  }
  if (request !== latest) return;
  if (place !== shownPlace) view.querySelector("main")?.replaceChildren();
  trouble.textContent = cause;
  view.classList.toggle("stale", Boolean(cause));
  if (!document.hidden) timer = setTimeout(refresh, 1000);
}

function filled(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
}

function filter(form) {
  const query = new URLSearchParams(filled(form)).toString();
  location.hash = form.dataset.place + (query && `?${query}`);
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.place) filter(event.target);
});
document.addEventListener("change", ({ target }) => {
  if (target.form?.dataset.place && target.matches("select, [type=checkbox]")) filter(target.form);
});
signIn.addEventListener("submit", () => {
  const token = signIn.elements.token.value.replace(/[^!-~]/g, "");
  signIn.reset();
  if (!token) return (trouble.textContent = "That is no token: it has only spaces or other unusable characters.");
  sessionStorage.setItem("token", token);
  refresh();
});
addEventListener("hashchange", () => {
  notice.textContent = "";
  planner.close();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || !signIn.hidden || refresh());
addEventListener("DOMContentLoaded", refresh);
