// Cache misses: what changed, what it cost, and what to do about it.

import { requestLink } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import * as w from "./widgets.js";

export const causeOf = ({ cause, changed, surcharge_usd: surcharge }) => [
  w.prose(`${f.sentence(cause)}.`),
  changed && [" ", w.prose(changed)],
  surcharge > 0 && ` thinwire chose the 1-hour cache for this write, which cost ${f.money(surcharge)} more.`,
];

export function missTable(traces) {
  const digits = f.digitsFor(traces.map((trace) => trace.cache_miss.cost_usd));
  const cause = (trace) => [
    h("a.row", { href: requestLink(trace) }, causeOf(trace.cache_miss)),
    h("p.muted.remedy", w.prose(trace.cache_miss.remedy)),
  ];
  const columns = {
    Cause: cause,
    "Project?": new Set(traces.map((trace) => trace.project)).size > 1 && ((trace) => h("span.clipped.short", trace.project)),
    "When?": (trace) => h("span.muted.fixed", f.minute(trace.at)),
    ">Tokens?": (trace) => f.compact(trace.cache_miss.tokens),
    ">Extra cost": (trace) => w.cost(trace.cache_miss.cost_usd, digits, w.isOnPlan(trace)),
  };
  return w.table(columns, traces);
}

/** What was sent again and paid for in full, by cause. */
export function uncachedCard(rows) {
  const digits = f.digitsFor(rows.map((row) => row.usd));
  const columns = {
    Cause: (row) => [h("div", w.prose(`${row.summary} ${row.cause}`)), h("p.muted.remedy", w.prose(row.remedy))],
    "Project?": rows.some((row) => row.project) && ((row) => h("span.clipped.short", row.project)),
    "Model?": (row) => h("span.clipped.short.muted", row.model),
    ">Extra cost": (row) => w.cost(row.usd, digits, row.subscription),
  };
  return rows.length > 0 && w.card("Paid for again", "estimates", w.table(columns, rows));
}
