// One request: what it cost, what each stage did, and what changed.

import { conversationLink, get } from "./api.js";
import { changeList } from "./diff.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { causeOf } from "./misses.js";
import { clientName } from "./names.js";
import { badges, failureOf } from "./requests.js";
import { PARTS, TIERS, contextOf, measure } from "./series.js";
import * as w from "./widgets.js";

const OUTCOMES = { optimized: "optimised", verbatim: "verbatim" };
const TONES = { changed: "good", "would change": "good", refused: "warn" };

export async function request({ id }, status) {
  const trace = await get(`traces/${id}`);
  const [changes, { cache_miss, ...sources }] = await Promise.all([get(`traces/${trace.id}/changes`), get(`traces/${trace.id}/context`)]);
  const facts = [f.moment(trace.at), trace.project, clientName(trace.client), trace.model, trace.user, trace.agent_type, `${trace.method} ${trace.path}`.trim()];
  const href = trace.conversation && conversationLink(trace.conversation, trace.user);
  return [
    w.heading(
      ["Request ", h("span.id", trace.id)],
      w.dotted(facts, trace.mode && `${trace.mode} mode`),
      badges(trace, status),
      href && h("a.button", { href }, "Its conversation"),
      w.copyButton(trace.id, "Copy id"),
      w.download("JSON", `thinwire-${trace.id}.json`, `traces/${trace.id}`),
    ),
    notices(trace, cache_miss),
    headline(trace),
    h("div.trio", stages(trace), usage(trace), context(trace)),
    !trace.is_logged && w.card("What changed", otherEdits(trace), changeList(trace, changes, sources.blocks, status.reads_text)),
    h("div.pair", largest("Tool", sources.tools, trace, String), largest("File", sources.files, trace, f.shortPath)),
  ];
}

function notices(trace, miss) {
  const error = failureOf(trace);
  const missTitle = miss && `A cache miss of ${f.count(miss.tokens)} tokens added ${f.money(miss.cost_usd)}.`;
  return [
    error && w.notice("bad", "The request failed.", w.prose(`${f.sentence(error)}.`)),
    miss && w.notice("bad", missTitle, causeOf(miss), h("p.remedy", w.prose(miss.remedy))),
    trace.warnings.map((warning) => w.notice("warn", "Warning.", w.prose(`${f.sentence(warning)}.`))),
  ];
}

function headline(trace) {
  const observed = `estimate, with ${f.plural(trace.would_save_tokens, "token")} fewer`;
  return w.tiles(
    w.costTile("Cost", trace.cost_usd, w.isOnPlan(trace) && trace.cost_usd, trace.cost_reason && w.prose(trace.cost_reason)),
    trace.would_save_tokens === null
      ? w.savingTile(trace)
      : w.tile("Would have saved", f.money(trace.would_save_usd), observed, w.toneOf(trace.would_save_usd)),
    !trace.is_logged && w.tile("Sent", f.bytes(trace.bytes_out), `${f.bytes(trace.bytes_in)} came in`),
    !trace.is_logged && w.tile("Drift", f.decimal(trace.drift, 2), `worst result; ${f.decimal(trace.conversation_drift, 2)} in the conversation`),
  );
}

function stages(trace) {
  const isIdle = (stage) => stage.status === "nothing to do";
  const [active, idle] = [false, true].map((wanted) => trace.stages.filter((stage) => isIdle(stage) === wanted));
  const figures = ({ metrics }) => Object.entries(metrics).map(([name, value]) => `${name}: ${f.count(value)}`);
  const took = (stage) => `${f.decimal(stage.duration_ms, 2)} ms`;
  const columns = {
    Stage: (stage) => stage.name,
    Result: (stage) => w.badge(stage.status, TONES[stage.status]),
    Note: (stage) => h("span", { title: figures(stage).join("\n") }, w.prose(stage.note)),
    ">Time?": took,
  };
  const whole = trace.total_ms === null ? null : trace.total_ms / 1000;
  return w.card(
    "Stages",
    trace.is_logged ? null : `${f.duration(trace.engine_ms / 1000)} in thinwire, of ${f.duration(whole)}`,
    h("p.outcome", w.badge(OUTCOMES[trace.outcome]), w.prose(f.sentence(trace.reason))),
    active.length > 0 && w.table(columns, active),
    idle.length > 0 &&
      h("ul.legend.idle", h("li", "Nothing to do:"), idle.map((stage) => h("li", h("b", stage.name), took(stage)))),
  );
}

function usage({ usage: tokens, cost, cost_reason: reason }) {
  if (!tokens) return w.card("Usage", null, w.nothing(`None: ${reason ?? "there was no reply"}.`));
  const lines = TIERS.map(({ key, label }) =>
    h("div.line", w.swatch(key), label, h("b", f.count(tokens[key])), h("span.amount", f.money(cost?.[key], 4))),
  );
  return w.card("Usage", "as reported", w.shares(TIERS, cost ?? tokens), lines);
}

function context(trace) {
  if (!Object.keys(trace.context).length) return null;
  const tokens = contextOf(trace);
  const lines = PARTS.filter(({ key }) => tokens[key] >= 0.5).map(({ key, label }) =>
    h("div.line", w.swatch(key), label, h("b", f.count(tokens[key]))),
  );
  return w.card("Context", "tokens, estimated", w.shares(PARTS, tokens), lines);
}

function largest(kind, sizes, trace, shorten) {
  const [rows, { scale }] = [Object.entries(sizes), measure(trace)];
  const columns = {
    [kind]: ([name]) => h("div.story.name", h("span.clipped", { title: name }, shorten(name))),
    "Share?": ([, size]) => w.meter(size, Math.max(...Object.values(sizes)), "is-results"),
    ">Tokens": ([, size]) => f.count(size * scale),
  };
  return rows.length > 0 && w.card(`Results by ${kind.toLowerCase()}`, "as they came, estimated", w.table(columns, rows));
}

/** Edits that replaced no tool result, such as cache marks. Pruning has a notice of its own. */
function otherEdits({ spans }) {
  const causes = spans.filter((span) => !span.record && span.cause !== "prune").map((span) => span.cause);
  const each = [...new Set(causes)].map((cause) => `${f.plural(causes.filter((c) => c === cause).length, "edit")} by ${cause}`);
  return each.length > 0 && `outside tool results: ${each.join(", ")}`;
}
