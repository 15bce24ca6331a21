// The list of conversations.

import { conversationLink, get } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const PAGE = 50;
const ORDERS = { "": "Recent", cost: "Dearest", saved: "Most saved", turns: "Longest" };

export async function conversations(route, status) {
  if (!status.seq) return welcome(status);
  const { days, user, sort } = route.parameters;
  const skip = Number(route.parameters.skip ?? 0);
  const found = await get("conversations", { days, user, sort, skip, last: PAGE + 1 });
  const controls = [w.choice("Order", route, "sort", Object.entries(ORDERS)), w.rangeChoice(route)];
  const list = found.length ? conversationTable(found.slice(0, PAGE), status) : w.nothing("No conversations here.");
  return [
    w.heading("Conversations", "Totals cover each conversation from its start.", controls),
    h("section.card", list),
    w.pager(route, {
      Previous: skip > 0 && { skip: Math.max(0, skip - PAGE) },
      Next: found.length > PAGE && { skip: skip + PAGE },
    }),
  ];
}

export function conversationTable(rows, status) {
  const digits = f.digitsFor(rows.map((row) => row.cost_usd));
  const columns = {
    Conversation: (row) => [
      h("a.row.id", { href: conversationLink(row.id, row.user) }, f.shortId(row.id)),
      row.repeated_calls >= status.loop_calls && w.badge("loop", "warn"),
      row.group === "holdout" && w.badge("holdout"),
    ],
    User: rows.some((row) => row.user) && ((row) => row.user),
    Model: (row) => row.model,
    "Last request": (row) => h("span.muted.fixed", f.moment(row.last_at)),
    ">Turns": (row) => f.count(row.turns),
    ">Context": (row) => f.compact(row.context_tokens),
    ">Misses": (row) => h(row.misses ? "span" : "span.muted", f.count(row.misses)),
    ">Cost": (row) => f.money(row.cost_usd, digits),
    ">Saved (est.)": (row) => w.saving(f.savedUsd(row), digits),
    ">Saved %": (row) => h("span.muted", f.percent(f.savedPercent(row))),
  };
  return w.table(columns, rows);
}
