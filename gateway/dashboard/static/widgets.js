// The pieces that views are made of.

import { link } from "./api.js";
import { h } from "./dom.js";
import { isNothing, money, percent, savedPercent, savedUsd, sum } from "./format.js";

const RANGES = { 1: "24 hours", 7: "7 days", 30: "30 days", "": "All" };

export function heading(title, subtitle, ...controls) {
  const words = h("div", h("h1", title), subtitle && h("p.muted", subtitle));
  return h("div.heading", words, h("div.controls", controls));
}

export function card(title, note, ...children) {
  const head = h("header", h("h2", title), note && h("span.muted", note));
  return h("section.card", { "aria-label": title }, head, children);
}

export const costSource = (subscription) => (subscription ? "API-price equivalent" : "from the provider's usage");

export const tiles = (...children) => h("dl.tiles", children);

export function tile(label, value, detail, tone = "") {
  return h("div.tile", h("dt", label), h(`dd.figure.${tone}`, value), h("dd.muted", detail));
}

export function savingTile(item) {
  const saved = savedUsd(item);
  if (saved === null) return tile("Net saving", money(null), "needs a price");
  const figure = [money(saved), h("small", percent(savedPercent(item)))];
  return tile("Net saving", figure, `estimate, against ${money(item.direct_cost_usd)} direct`, toneOf(saved));
}

export const toneOf = (saved) => (!saved || isNothing(saved) ? "" : saved > 0 ? "good" : "bad");
export const saving = (usd, digits) => h(`span.${toneOf(usd) || "muted"}`, money(usd, digits));
export const badge = (text, tone = "", title = null) => h(`span.badge.${tone}`, { title }, text);
export const notice = (tone, title, ...text) => h(`div.notice.${tone}`, h("strong", title), h("span", text));
export const nothing = (text) => h("p.nothing", text);

/** Our own messages set names between backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** `columns` maps each heading to its cell. A heading that starts with ">" is aligned right. */
export function table(columns, rows) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const side = (name) => (name.startsWith(">") ? ".number" : "");
  const head = shown.map(([name]) => h(`th${side(name)}`, { scope: "col" }, name.replace(/^>/, "")));
  const body = rows.map((row) => h("tr", shown.map(([name, cell]) => h(`td${side(name)}`, cell(row)))));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Links that each give `name` another value, and keep the view's other parameters. */
export function choice(label, { path, parameters }, name, options) {
  const links = options.map(([value, text]) => {
    const href = link(path, { ...parameters, skip: null, before: null, [name]: value });
    const isCurrent = (parameters[name] ?? "") === value;
    return h("a", { href, "aria-current": isCurrent, "data-key": `${name}=${value}` }, text);
  });
  return h("div.choice", { role: "group", "aria-label": label }, links);
}

export const rangeChoice = (route) => choice("Period", route, "days", Object.entries(RANGES));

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
