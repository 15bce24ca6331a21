// The list of requests.

import { get, link, requestLink } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const PAGE = 50;
const SHOWN = { "": "All", turns: "Turns", optimized: "Optimised", misses: "Cache misses", errors: "Errors" };
const FILTERS = {
  turns: { kind: "turn" },
  optimized: { outcome: "optimized" },
  misses: { misses: true },
  errors: { errors: true },
};

export async function requests(route, status) {
  if (!status.seq) return welcome(status);
  const { show, days, user, model, conversation, before } = route.parameters;
  const found = await get("traces", { ...FILTERS[show], days, user, model, conversation, before, last: PAGE + 1 });
  const scope = [
    conversation && `Of conversation ${f.shortId(conversation)}.`,
    user && `Of ${user}.`,
    before ? "Older requests." : "New ones appear as they end.",
  ];
  const controls = [modelSearch(route), w.choice("Show", route, "show", Object.entries(SHOWN)), w.rangeChoice(route)];
  return [
    w.heading("Requests", scope.filter(Boolean).join(" "), controls),
    h("section.card", found.length ? requestTable(found.slice(0, PAGE), status) : w.nothing("No request matches.")),
    w.pager(route, {
      Newest: before && { before: null },
      Older: found.length > PAGE && { before: found[PAGE - 1].seq },
    }),
  ];
}

function modelSearch({ path, parameters }) {
  const onchange = ({ target }) => (location.hash = link(path, { ...parameters, before: null, model: target.value }));
  const words = { placeholder: "Filter by model", "aria-label": "Filter by model", "data-key": "model" };
  return h("input", { type: "search", value: parameters.model ?? "", onchange, ...words });
}

/** `alone`: all are of one conversation, and may have the number of their `turn`. */
export function requestTable(rows, status, { alone = false } = {}) {
  const columns = {
    Time: (trace) => h("a.row.fixed", { href: requestLink(trace) }, f.moment(trace.at)),
    ">Turn": alone && ((trace) => trace.turn),
    User: !alone && rows.some((trace) => trace.user) && ((trace) => trace.user),
    Model: !alone && ((trace) => h("span.clipped.short", trace.model ?? `${trace.method} ${trace.path}`)),
    "What happened": (trace) => h("div.story", badges(trace, status), h("span.muted.clipped", trace.error ?? trace.reason)),
    ">Prompt": (trace) => f.compact(f.promptTokens(trace.usage)),
    ">Cost": (trace) => f.money(trace.cost_usd, 4),
    ">Saved (est.)": (trace) => w.saving(f.savedUsd(trace), 4),
  };
  return w.table(columns, rows);
}

export function badges(trace, status) {
  return [
    trace.status >= 400 ? w.badge(trace.status, "bad") : trace.error && w.badge("error", "bad"),
    trace.kind === "keep_warm" && w.badge("keep-warm"),
    trace.cache_miss && w.badge("cache miss", "bad", trace.cache_miss.cause),
    trace.pruned_results > 0 && w.badge(`pruned ${trace.pruned_results}`, "good"),
    trace.recalls > 0 && w.badge("recall", "warn"),
    trace.repeated_calls >= status.loop_calls && w.badge("loop", "warn"),
  ];
}
