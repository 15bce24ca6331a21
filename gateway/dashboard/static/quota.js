// How much of each subscription's limits is used now, whatever the period, and by which sessions.

import { link } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { clientName, userName, withTitles } from "./names.js";
import * as w from "./widgets.js";

const PROVIDERS = { anthropic: "Claude", "openai-responses": "ChatGPT" };
const SERIES = [{ key: "quota", label: "Highest use reported" }];
const CARDS_SHOWN = 4;
const UNITS = { m: "minute", h: "hour", d: "day" };

export async function quota(windows) {
  const titled = await withTitles(windows.flatMap(({ sessions }) => sessions));
  const titles = new Map(titled.map(({ session, title }) => [session, title]));
  const cards = windows.map((one) => windowCard(one, owner(one, windows), titles));
  const more = cards.splice(CARDS_SHOWN);
  const folded = more.length > 0 && h("details", { "data-key": "quotas" }, h("summary", f.plural(more.length, "more quota")), h("div.pair", more));
  return [h("div.pair", cards), folded];
}

/** As much as it takes to tell this plan from the others. */
function owner({ user, dialect, login }, windows) {
  const isShared = windows.some((other) => other.user !== user);
  const hasMore = windows.some((other) => other.user === user && other.dialect === dialect && other.login !== login);
  const names = [isShared && userName(user), hasMore && (login ? `login ${login.slice(0, 7)}` : "unknown login")].filter(Boolean);
  return (PROVIDERS[dialect] ?? dialect ?? "Plan") + (names.length ? ` (${names.join(", ")})` : "");
}

function state({ used_percent, resets_at, runs_out_at, at }) {
  if (used_percent === null) return w.dotted(resets_at && `Reset ${f.minute(resets_at)}`, "no use reported since");
  const warning = used_percent >= 100 ? "used up" : runs_out_at && `runs out ${f.minute(runs_out_at)} at this rate`;
  return w.dotted(`${f.count(used_percent)}% used at ${f.minute(at)}`, warning && h("span.bad", warning), resets_at && `resets ${f.minute(resets_at)}`);
}

function windowCard(one, whose, titles) {
  const { window, step, points, sessions } = one;
  const length = window.replace(/^7d/, "weekly").replace(/^(\d+)([mhd])/, (_, n, unit) => `${n}-${UNITS[unit]}`);
  const label = `${whose}: ${length.replaceAll("_", " ")} quota`;
  const time = f.tickLabel(step, points);
  const bars = points.map((point) => ({ values: { quota: point.used_percent }, tick: time(point.at), title: f.minute(point.at) }));
  const [picture] = chart({ label, series: SERIES, points: bars, format: f.percent, tickFormat: (n) => `${n}%`, height: 130, ceiling: 100 });
  const name = ({ session, project, client }) => {
    const facts = w.dotted(titles.get(session), project, clientName(client), session ? f.shortId(session) : "no session");
    return session ? h("a", { href: link("conversations", { session }) }, facts) : facts;
  };
  const columns = { "Sessions in this window": name, ">Share by cost": (row) => f.percent(row.share_percent) };
  return w.card(label, state(one), picture, sessions.length > 0 && w.table(columns, sessions));
}
