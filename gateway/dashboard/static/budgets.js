// What is left of each budget, in its own day or month.

import { h } from "./dom.js";
import * as f from "./format.js";
import * as w from "./widgets.js";

const WARNING_SHARE = 0.8;
const NAMED_SHOWN = 10;
const TITLES = { day: () => "Everyone, today", month: () => "Everyone, this month", user: (name) => `User ${name}, today`, project: (name) => `Project ${name}, today` };

export function budgetCard(budgets) {
  if (!budgets.length) return null;
  const used = (row) => (row.limit_usd ? Math.min(1, row.spent_usd / row.limit_usd) : 1);
  const digits = f.digitsFor(budgets.map((row) => row.limit_usd));
  const columns = {
    Budget: (row) => h("div.story.name", h("span.clipped", TITLES[row.scope](row.name))),
    "Used?": (row) => w.meter(used(row), 1, used(row) < WARNING_SHARE ? "is-cost" : "bad"),
    ">Limit": (row) => f.money(row.limit_usd, digits),
    ">Spent?": (row) => f.money(row.spent_usd, digits),
    ">Reserved?": budgets.some((row) => row.reserved_usd) && ((row) => f.money(row.reserved_usd, digits)),
    ">Left": (row) => (row.left_usd ? f.money(row.left_usd, digits) : w.badge("spent", "bad")),
  };
  const named = budgets.filter((row) => row.name).sort((a, b) => used(b) - used(a));
  const rows = [...budgets.filter((row) => !row.name), ...named.slice(0, NAMED_SHOWN)];
  const rest = named.length > NAMED_SHOWN && `${f.count(named.length - NAMED_SHOWN)} less used ones are not shown`;
  return w.card("Budgets", w.dotted("billed money, with estimates where a cost is unknown", rest), w.table(columns, rows));
}
