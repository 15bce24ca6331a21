// Shows the view that the URL's fragment names, and keeps it current.

import { get, hasToken, keepToken, link, scopeOf } from "./api.js";
import { conversation } from "./conversation.js";
import { conversations } from "./conversations.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { overview } from "./overview.js";
import { request } from "./request.js";
import { requests } from "./requests.js";
import { spend } from "./spend.js";
import { trials } from "./trials.js";
import { equivalentNote, heading, prose } from "./widgets.js";

const LISTS = new Map(Object.entries({ "": overview, spend, conversations, requests, trials, find }));
const ITEMS = new Map(Object.entries({ conversations: conversation, requests: request }));
const SCOPED = [overview, spend, conversations, requests];
const THEMES = ["auto", "light", "dark"];
const WHERE_FROM = "A team's administrator gives out the tokens. On your own machine, open the address that `thinwire dashboard` prints.";
const POLL_MS = 1000;
const CLOCK_MS = 60_000;
const REST_FACTOR = 10; // a view that was slow to load waits this much longer to load again

const main = document.querySelector("main");
let scope = {};
let loads = 0;
let isLoading = false;
let isShutOut = false;
let shown = { path: null, state: null, restsUntil: 0 };

function currentRoute() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = path.split("/");
  const view = id ? /^[\w-]+$/.test(id) && ITEMS.get(section) : LISTS.get(section);
  return { path, section, id, view, parameters: Object.fromEntries(new URLSearchParams(search)) };
}

/** Leads on to whatever has this id. */
async function find({ parameters }) {
  const { kind, id } = await get("find", { id: parameters.id });
  location.replace(kind === "session" ? link("conversations", { session: id }) : link(`${kind}s/${id}`));
  return heading("Opening");
}

/** Changes whenever a view may have. Periods and quotas move with the clock. */
const versionOf = (status) => JSON.stringify([status, Math.floor(Date.now() / CLOCK_MS)]);

async function load(knownStatus) {
  if (isShutOut) return;
  const [route, ticket, began] = [currentRoute(), ++loads, performance.now()];
  let content;
  let state = null; // stays null after a failure, so that the next poll tries again
  isLoading = true;
  try {
    if (!route.view) throw new Error("there is no such page");
    const status = knownStatus ?? (await fetchStatus());
    content = await route.view({ ...route, scope }, status);
    state = versionOf(status);
  } catch (error) {
    content = heading("Nothing to show", prose(`${sentence(error.message)}.`), h("a.button", { href: link("", scope) }, "Overview"));
  }
  if (ticket !== loads) return;
  isLoading = false;
  present(route, content);
  const now = performance.now();
  shown = { path: route.path, state, restsUntil: now + REST_FACTOR * (now - began) };
}

function present(route, content) {
  const keyOf = (element) => element.dataset.key ?? element.getAttribute("href");
  const focused = main.contains(document.activeElement) && keyOf(document.activeElement);
  const unfolded = route.path === shown.path ? [...main.querySelectorAll("details[data-key][open]")].map(keyOf) : [];
  fill(main, content);
  if (main.querySelector(".equivalent")) main.append(equivalentNote());
  for (const details of main.querySelectorAll("details[data-key]")) details.open = unfolded.includes(keyOf(details));
  if (SCOPED.includes(route.view)) scope = scopeOf(route.parameters);
  document.title = `${main.querySelector("h1").textContent} · thinwire`;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.href = link(tab.dataset.section, scope);
    tab.ariaCurrent = tab.dataset.section === route.section ? "page" : null;
  }
  if (route.path !== shown.path) {
    scrollTo(0, 0);
    if (shown.path !== null) main.focus({ preventScroll: true });
  } else if (focused) {
    const same = [...main.querySelectorAll("a, [data-key]")].find((element) => keyOf(element) === focused);
    (same ?? main).focus({ preventScroll: true });
  }
}

async function fetchStatus() {
  const label = document.getElementById("status");
  const show = (tone, text) => {
    label.className = tone;
    if (label.textContent !== text) label.textContent = text;
  };
  try {
    const status = await get("status");
    show("live", ["Live", status.mode ?? "stored traces", status.user].filter(Boolean).join(" · "));
    document.querySelector('[data-section="trials"]').hidden = !status.trials_at;
    return status;
  } catch (error) {
    show("lost", error.status === 401 ? "No access" : "Not connected");
    if (error.status === 401) shutOut(error.message);
    throw error;
  }
}

/** The page's token no longer holds, so nothing that it fetched may stay. */
function shutOut(reason) {
  isShutOut = true;
  loads++; // a view that is still loading is never shown
  for (const control of document.querySelectorAll("nav, #find")) control.remove();
  const isInAddress = /\/t\/[^/]+\/thinwire\/$/.test(location.pathname);
  const title = isInAddress || hasToken() ? "No access" : "This dashboard needs a token";
  const why = title === "No access" && !reason.includes("x-thinwire-token") ? `${sentence(reason)}.` : WHERE_FROM;
  fill(main, heading(title, prose(why)), !isInAddress && tokenForm());
  document.title = `${title} · thinwire`;
}

function tokenForm() {
  const field = h("input", { type: "password", "aria-label": "Token", placeholder: "Token", required: "", pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(field.value.trim());
    location.reload();
  };
  return h("form.controls", { onsubmit }, field, h("button", "Open"));
}

/** Drawing again would take away what the reader is pointing at, typing or selecting. */
function isInUse() {
  const typing = [...main.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  const choosing = CSS.supports("selector(:open)") && main.querySelector("select:open") !== null;
  return typing || choosing || !getSelection().isCollapsed || main.querySelector(".tip:not([hidden]), a:active") !== null;
}

/** A request never changes, so its page keeps what the reader has unfolded until it is purged. */
async function staysTheSame(status) {
  const [{ view, id }, page] = [currentRoute(), shown];
  const stays = view === request && page.state !== null && (await get("find", { id }).catch(() => null)) !== null;
  if (stays) page.state = versionOf(status);
  return stays;
}

// Polling the store finds requests from every process that writes to it, not only this one's.
async function poll() {
  const status = document.hidden || isShutOut ? null : await fetchStatus().catch(() => null);
  const isStale = status && shown.state !== versionOf(status) && !(await staysTheSame(status));
  if (isStale && !isLoading && !isInUse() && performance.now() >= shown.restsUntil) await load(status);
  if (!isShutOut) setTimeout(poll, POLL_MS);
}

function setUpThemes() {
  const button = document.getElementById("theme");
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  apply("auto");
  button.addEventListener("click", () => {
    const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
    apply(next);
    localStorage.setItem("thinwire-theme", next);
  });
  apply(localStorage.getItem("thinwire-theme") ?? "auto");
}

document.getElementById("find").addEventListener("change", ({ target }) => {
  if (target.value.trim()) location.hash = link("find", { id: target.value.trim() });
  target.value = "";
});
addEventListener("hashchange", () => load());
load();
setTimeout(poll, POLL_MS);
setUpThemes(); // last, since a browser that blocks storage throws here
