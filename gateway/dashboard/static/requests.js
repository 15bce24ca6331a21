// The list of requests.

import { get, link, requestLink } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { missTable } from "./misses.js";
import { userName } from "./names.js";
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
const REFUSALS = {
  400: "rejected the request as invalid",
  401: "did not accept the credentials",
  403: "denied access",
  404: "has no such route or model",
  413: "found the request too large",
  429: "applied a rate limit or a quota",
  529: "was overloaded",
};

export async function requests(route, status) {
  if (!status.seq) return welcome(status);
  const { show, days, user, model, exact_model, conversation, project, client, session, before } = route.parameters;
  const chosen = { ...FILTERS[show], days, user, model, exact_model, conversation, project, client, session };
  const found = await get("traces", { ...chosen, before, last: PAGE + 1 });
  const table = show === "misses" ? missTable : requestTable;
  return [
    w.heading(
      "Requests",
      before ? "Older requests." : "New ones appear as they end.",
      w.narrowings(route, "conversation", "project", "client", "session", "exact_model"),
      modelSearch(route),
      w.choice("Show", route, "show", SHOWN),
      w.scopeControls(route, status),
      w.download("CSV", "thinwire-requests.csv", "traces.csv", chosen),
    ),
    h("section.card", found.length ? table(found.slice(0, PAGE), status) : w.nothing("No request matches.")),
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

/** Why a request failed, if it did. A trace's `error` is thinwire's own, and not the provider's. */
export function failureOf({ error, status }) {
  if (error || status < 400) return error;
  return `the provider ${REFUSALS[status] ?? (status >= 500 ? "had an error of its own" : "refused the request")}`;
}

/** `alone`: all are of one conversation, and may have the number of their `turn`. */
export function requestTable(rows, status, { alone = false } = {}) {
  const story = (trace) => h("div.story", badges(trace, status), h("span.muted.clipped", failureOf(trace) ?? trace.reason));
  const columns = {
    Time: (trace) => h("a.row.time", { href: requestLink(trace) }, f.moment(trace.at)),
    ">Turn?": alone && ((trace) => trace.turn),
    "User?": !alone && status.users.some(Boolean) && ((trace) => userName(trace.user)),
    "Project?": !alone && rows.some((trace) => trace.project) && ((trace) => h("span.clipped.short", trace.project)),
    "Model?": !alone && ((trace) => h("span.clipped.short", trace.model ?? `${trace.method} ${trace.path}`)),
    "What happened": story,
    ">Prompt?": (trace) => f.compact(f.promptTokens(trace.usage)),
    ">Cost": (trace) => w.cost(trace.cost_usd, 4, w.isOnPlan(trace)),
    ">Saved (est.)?": (trace) => w.savingCell(trace, 4),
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
