"use strict";
// The token is kept by this tab alone, and never as a cookie, so no other site can make a request carry it.
const [view, signIn, notice, trouble] = ["view", "sign-in", "notice", "trouble"].map((id) => document.getElementById(id));
let clockOffset = 0;
let latest = 0;
let shownPlace;
let timer;

function ask(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(path, { method, headers, signal: AbortSignal.timeout(20000) });
}

async function causeOf(response) {
  return (await response.json().catch(() => ({}))).message ?? `the server answered ${response.status}`;
}

// Changes only what differs, so that focus, selection and a click under way survive an update.
function morph(shown, wanted) {
  const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
  old.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const twin = old[index];
    if (!twin) shown.append(node);
    // A button is never reused for another target, or a click could land on the wrong command.
    else if (twin.nodeName !== node.nodeName || twin.dataset?.key !== node.dataset?.key) twin.replaceWith(node);
    else if (!node.attributes) twin.nodeValue === node.nodeValue || (twin.nodeValue = node.nodeValue);
    else if (!twin.isEqualNode(node)) {
      [...twin.attributes].forEach(({ name }) => node.hasAttribute(name) || twin.removeAttribute(name));
      [...node.attributes].forEach(({ name, value }) => twin.setAttribute(name, value));
      morph(twin, node);
    }
  });
}

function formatTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const seconds = Math.round((moment - Date.now() - clockOffset) / 1000);
    const [unit, size] = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]].find(([, n]) => Math.abs(seconds) >= 2 * n || n === 1);
    const span = `${Math.floor(Math.abs(seconds) / size)}${unit}`;
    time.title = moment.toLocaleString();
    time.textContent = "clock" in time.dataset ? moment.toLocaleTimeString() : seconds > 0 ? `in ${span}` : `${span} ago`;
  }
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest;
  const given = location.hash.match(/^#token=(.+)/);
  if (given) {
    sessionStorage.setItem("token", given[1]);
    history.replaceState(null, "", "#/");
  }
  const place = location.hash.match(/^#\/([a-z]*(?:\/[^/\\?]+)?(?:\?.*)?)$/)?.[1] ?? "";
  let cause = "";
  try {
    const response = await ask(`ui/${place}`);
    const body = await (response.ok ? response.text() : causeOf(response));
    if (request !== latest) return;
    signIn.hidden = response.status !== 401;
    view.hidden = !signIn.hidden;
    if (response.status === 401) {
      trouble.textContent = sessionStorage.getItem("token") ? body : "";
      sessionStorage.removeItem("token");
      return signIn.elements.token.focus();
    }
    if (response.ok) {
      const wanted = Object.assign(document.createElement("template"), { innerHTML: body }).content;
      clockOffset = new Date(response.headers.get("Orchestrator-Time")) - Date.now();
      formatTimes(wanted);
      morph(view, wanted);
      shownPlace = place;
    } else cause = body;
  } catch {
    cause = "The server cannot be reached. What is shown may be out of date.";
  }
  if (request !== latest) return;
  if (place !== shownPlace) view.querySelector("main")?.replaceChildren();
  trouble.textContent = cause;
  view.classList.toggle("stale", Boolean(cause));
  if (!document.hidden) timer = setTimeout(refresh, 1000);
}

document.addEventListener("click", async ({ target }) => {
  if (target.id === "sign-out") {
    sessionStorage.removeItem("token");
    view.replaceChildren();
    return refresh();
  }
  const { post, question } = target.dataset ?? {};
  if (!post || (question && !confirm(question))) return;
  notice.textContent = "";
  try {
    const response = await ask(post, "POST");
    if (!response.ok) notice.textContent = await causeOf(response);
    else if (response.status === 202) notice.textContent = "The request is stored, but no worker has acted on it yet.";
  } catch {
    notice.textContent = "The server did not answer, so the request may not have arrived.";
  }
  refresh();
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form === signIn) {
    sessionStorage.setItem("token", form.elements.token.value.replace(/[^!-~]/g, ""));
    form.reset();
    refresh();
  } else location.hash = `${form.dataset.place}?${new URLSearchParams(new FormData(form))}`;
});

addEventListener("hashchange", () => {
  notice.textContent = "";
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || !signIn.hidden || refresh());
refresh();
