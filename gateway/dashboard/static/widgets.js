// The pieces that views are made of.

import { getFile, link } from "./api.js";
import { fill, h } from "./dom.js";
import { isNothing, money, percent, savedPercent, savedUsd, sentence, shortId, sum } from "./format.js";
import { clientName, userName } from "./names.js";

const RANGES = { 1: "24 hours", 7: "7 days", 30: "30 days", "": "All" };
const COPIED_MS = 1500;
const NARROWINGS = { project: String, client: clientName, session: shortId, conversation: shortId, exact_model: String };
const FIRST_PAGE = { skip: null, before: null };

export function heading(title, subtitle, ...controls) {
  const words = h("div", h("h1", title), subtitle && h("p.muted", subtitle));
  return h("div.heading", words, h("div.controls", controls));
}

export function card(title, note, ...children) {
  const head = h("header", h("h2", title), note && h("span.muted", note));
  return h("section.card", { "aria-label": title }, head, children);
}

/** Those of `parts` that are known, with a dot between them. */
export const dotted = (...parts) => parts.flat().filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

export const tiles = (...children) => h("dl.tiles", children);

export function tile(label, value, detail, tone = "") {
  return h("div.tile", h("dt", label), h(`dd.figure.${tone}`, value), h("dd.muted", detail));
}

/** Billed money leads. What a subscription covered stands beside it, and is never added to it. */
export function costTile(label, usd, planUsd, reason) {
  if (!planUsd) return tile(label, money(usd), reason ?? "from the provider's usage");
  if (isNothing(usd - planUsd)) return tile("Plan use", money(planUsd), reason ?? "API-price equivalent, on a subscription");
  return tile("Billed", money(usd - planUsd), dotted(`and ${money(planUsd)} of plan use, at API prices`, reason));
}

export const isOnPlan = (trace) => trace.subscription && !trace.overage;

/** A cost in a row, with a sign where a subscription covered some or all of it. */
export function cost(usd, digits, isEquivalent) {
  return [isEquivalent && usd != null && h("span.muted.equivalent", "≈ "), money(usd, digits)];
}

export const equivalentNote = () => h("p.footnote", "A cost with ≈ includes requests on a subscription, at their API-price equivalent.");

/** Whether `observe` has measured a saving where none was made. */
const isOnlyMeasured = (item) => item.would_save_usd != null && isNothing(savedUsd(item) ?? 0);

export function savingTile(item) {
  if (isOnlyMeasured(item)) {
    return tile("Would have saved", money(item.would_save_usd), "estimate, for balanced mode", toneOf(item.would_save_usd));
  }
  const saved = savedUsd(item);
  if (saved === null) return tile("Net saving", money(null), "needs a price");
  const figure = [money(saved), h("small", percent(savedPercent(item)))];
  const more = item.would_save_usd ? `; ${money(item.would_save_usd)} more was only observed` : "";
  const base = item.plan_usd && item.billed_usd ? "on billed money and plan use" : `against ${money(item.direct_cost_usd)} direct`;
  return tile("Net saving", figure, `estimate, ${base}${more}`, toneOf(saved));
}

export function savingCell(item, digits) {
  if (!isOnlyMeasured(item)) return saving(savedUsd(item), digits);
  return [h("span.muted", "would save "), saving(item.would_save_usd, digits)];
}

export const savedShare = (item) => h("span.muted", percent(isOnlyMeasured(item) ? null : savedPercent(item)));
export const toneOf = (saved) => (!saved || isNothing(saved) ? "" : saved > 0 ? "good" : "bad");
export const saving = (usd, digits) => h(`span.${toneOf(usd) || "muted"}`, money(usd, digits));
export const badge = (text, tone = "", title = null) => h(`span.badge.${tone}`, { title }, text);
export const notice = (tone, title, ...text) => h(`div.notice.${tone}`, h("strong", title), h("span", text));
export const nothing = (text) => h("p.nothing", text);
export const twoLines = (first, second) => h("div.lines", h("div.story", first), h("div.muted.clipped", second));

/** Our own messages set names between backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** A browser offers its clipboard only on HTTPS and on loopback. */
export function copyButton(text, label = "Copy", name = label) {
  const onclick = async ({ target }) => {
    target.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not copied");
    setTimeout(() => (target.textContent = label), COPIED_MS);
  };
  const attributes = { type: "button", onclick, "aria-label": name, "data-key": name };
  return Boolean(navigator.clipboard) && h("button.small", attributes, label);
}

export const copyable = (id, name, shown = id) => h("span.copyable", h("span.id", shown), copyButton(id, "Copy", `Copy the ${name}`));
export const commands = (lines) => h("div.commands", h("pre", lines.join("\n")), copyButton(lines.join("\n")));

export function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** A button that saves an answer of the API as a file, or says why there is none. */
export function download(format, name, path, parameters) {
  const problem = h("span.bad", { role: "alert", hidden: true });
  const onclick = async () => {
    try {
      saveAs(name, await getFile(path, parameters));
    } catch (error) {
      fill(problem, prose(`${sentence(error.message)}.`)).hidden = false;
    }
  };
  return [h("button", { type: "button", onclick, "data-key": name }, `Download ${format}`), problem];
}

/**
 * `columns` maps each heading to its cell. A heading that starts with ">" is aligned right, and
 * one that ends in "?" is left out on a narrow screen.
 */
export function table(columns, rows) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const kind = (name) => (name.startsWith(">") ? ".number" : "") + (name.endsWith("?") ? ".optional" : "");
  const head = shown.map(([name]) => h(`th${kind(name)}`, { scope: "col" }, name.replace(/^>|\?$/g, "")));
  const body = rows.map((row) => h("tr", shown.map(([name, cell]) => h(`td${kind(name)}`, cell(row)))));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Links that each give `name` another value, and keep the view's other parameters. */
export function choice(label, { path, parameters }, name, options) {
  const links = Object.entries(options).map(([value, text]) => {
    const href = link(path, { ...parameters, ...FIRST_PAGE, [name]: value });
    const isCurrent = (parameters[name] ?? "") === value;
    return h("a", { href, "aria-current": isCurrent && "true", "data-key": `${name}=${value}` }, text);
  });
  return h("div.choice", { role: "group", "aria-label": label }, links);
}

/** The period and, for an administrator, the user. */
export const scopeControls = (route, status) => [userChoice(route, status), choice("Period", route, "days", RANGES)];

function userChoice({ path, parameters }, { users }) {
  if (!users.some(Boolean)) return null;
  const all = [undefined, ...new Set([...users, parameters.user ?? users[0]])];
  const onchange = ({ target }) => (location.hash = link(path, { ...parameters, ...FIRST_PAGE, user: all[target.selectedIndex] }));
  const option = (user) => h("option", { selected: user === parameters.user }, user === undefined ? "All users" : userName(user));
  return h("select", { onchange, "aria-label": "User", "data-key": "user" }, all.map(option));
}

/** For each of `names` that narrows a list, a link that widens it again. */
export function narrowings({ path, parameters }, ...names) {
  return names.filter((name) => parameters[name]).map((name) => {
    const href = link(path, { ...parameters, ...FIRST_PAGE, [name]: null });
    return h("a.button.chip", { href, title: "Remove this filter" }, `${name.replace("exact_", "")}: ${NARROWINGS[name](parameters[name])}`);
  });
}

export function pager({ path, parameters }, links) {
  const shown = Object.entries(links).filter(([, changes]) => changes);
  const button = ([text, changes]) =>
    h("a.button", { href: link(path, { ...parameters, ...changes }), "data-key": text }, text);
  return shown.length > 0 && h("div.pager", shown.map(button));
}

export function meter(value, largest, tone) {
  const width = `${largest ? (100 * Math.abs(value)) / largest : 0}%`;
  return h("div.meter", h(`div.${tone}`, { style: { width } }));
}

export const swatch = (key) => h(`i.swatch.is-${key}`);

/** One bar, split among `series`. */
export function shares(series, values) {
  const present = series.filter(({ key }) => values[key] > 0);
  const total = sum(present.map(({ key }) => values[key]));
  const part = ({ key }) => h(`div.is-${key}`, { style: { flexGrow: values[key] / total } });
  return h("div.shares", { "aria-hidden": "true" }, present.map(part));
}

export const needsToken = () =>
  nothing(prose("Tool output and the names of files need a token, so that other users of this machine can't read them. Run `thinwire dashboard`: it opens this page with one."));
