// Where the money went, and what would have saved more of it.

import { get, link, requestLink } from "./api.js";
import { chart } from "./chart.js";
import { conversationTable } from "./conversations.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { SAVINGS, TIERS, savingValues } from "./series.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const STAGES_SHOWN = 7;
const CAUSES = { expiry: "Expiry", client: "The client", thinwire: "thinwire", unknown: "Unknown" };

export async function overview(route, status) {
  if (!status.seq) return welcome(status);
  const { days, user } = route.parameters;
  const data = await get("overview", { days, user, utc_offset: -60 * new Date().getTimezoneOffset() });
  const { stats } = data;
  const scope = `${f.plural(stats.requests, "request")} in ${f.plural(stats.conversations, "conversation")}`;
  const head = w.heading("Overview", user ? `${scope}, of ${user}` : scope, w.rangeChoice(route));
  if (!stats.requests) return [head, w.nothing("No requests in this period.")];
  const all = h("a", { href: link("conversations", { days, user, sort: "cost" }) }, "All conversations");
  return [
    head,
    headline(stats),
    advice(data.advice),
    caveats(stats),
    w.card("Spend and net saving", data.timeline && `per ${stepName(data.timeline.step)}`, spend(data)),
    h("div.pair", stages(stats), misses(data, route)),
    stats.holdout && holdout(stats.holdout),
    data.conversations.length > 0 && w.card("Dearest conversations", all, conversationTable(data.conversations, status)),
  ];
}

function headline(stats) {
  const prompt = f.promptTokens(stats.usage);
  const misses = Object.values(stats.cache_misses);
  const missed = f.sum(misses.map((miss) => miss.requests));
  const missCost = misses.some((miss) => miss.cost_usd !== null) || (!missed && prompt)
    ? f.sum(misses.map((miss) => miss.cost_usd))
    : null;
  const hitRate = prompt ? (100 * stats.usage.cache_read) / prompt : null;
  const onlyObserved = stats.would_save_usd !== null && !stats.optimized;
  return w.tiles(
    w.tile("Spend", f.money(stats.cost_usd), stats.cost_reason ?? w.costSource(stats.subscription_requests)),
    onlyObserved
      ? w.tile("Would have saved", f.money(stats.would_save_usd), "estimate, for balanced mode", "good")
      : w.savingTile(stats),
    w.tile("Read from cache", f.percent(hitRate), prompt ? `of ${f.compact(prompt)} prompt tokens` : "no usage reported"),
    w.tile("Lost to cache misses", f.money(missCost), `in ${f.plural(missed, "request")}`),
  );
}

function advice(best) {
  if (!best) return null;
  const title = [h("code", best.setting), ` would have saved about ${f.money(best.saving_usd)}.`];
  return w.notice("good", title, best.why);
}

function caveats(stats) {
  const unpriced = `${f.plural(stats.unpriced_turns, "turn")} had no usage or no known price.`;
  const remedy = "They are left out of the money. The setting `models` can state a model's prices.";
  return [
    stats.unpriced_turns > 0 && w.notice("warn", unpriced, w.prose(remedy)),
    stats.suspensions.map(({ model, reason }) =>
      w.notice("warn", `Pruning is suspended for ${model} for a day.`, `${f.sentence(reason)}.`),
    ),
  ];
}

function stepName(step) {
  if (step === null) return "request";
  const units = { day: 86400, hour: 3600, minute: 60, second: 1 };
  const [unit, size] = Object.entries(units).find(([, seconds]) => step >= seconds);
  return step === size ? unit : f.plural(step / size, unit);
}

function withGaps({ step, points }) {
  if (step === null) return points;
  const found = new Map(points.map((point) => [point.at, point]));
  const times = Array.from({ length: 1 + (points.at(-1).at - points[0].at) / step }, (_, n) => points[0].at + n * step);
  return times.map((at) => found.get(at) ?? { at });
}

function spend({ timeline, stats }) {
  if (!timeline) return w.nothing(`Nothing to draw: ${stats.cost_reason}.`);
  const label = f.timeLabel(timeline.step ?? 1);
  const points = withGaps(timeline).map(({ at, id, requests = 0, saved = 0, ...costs }) => ({
    values: { ...costs, ...savingValues(saved) },
    tick: label(at),
    title: id ? f.moment(at) : `${label(at)} · ${f.plural(requests, "request")}`,
    href: id && requestLink({ id }),
  }));
  const digits = f.digitsFor([stats.cost_usd]);
  const series = [
    ...TIERS.map((tier) => ({ ...tier, total: f.money(stats.cost_usd_by_tier?.[tier.key], digits) })),
    ...SAVINGS,
  ];
  return chart({ label: "Spend over time", series, points, format: f.money, tickFormat: f.moneyTick, height: 230 });
}

function stages(stats) {
  const { saved_usd_by_stage: usd, tokens_saved_by_stage: tokens } = stats;
  const weights = Object.keys(usd).length ? usd : tokens;
  const rows = Object.keys({ ...usd, ...tokens })
    .map((name) => ({ name, usd: usd[name], tokens: tokens[name], weight: weights[name] ?? 0 }))
    .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
  if (rows.length > STAGES_SHOWN) {
    const rest = rows.splice(STAGES_SHOWN - 1);
    const total = (key) => f.sum(rest.map((row) => row[key])) || null;
    const title = rest.map((row) => row.name).join(", ");
    rows.push({ name: `${rest.length} more`, title, usd: total("usd"), tokens: total("tokens"), weight: total("weight") });
  }
  const largest = Math.max(...rows.map((row) => Math.abs(row.weight)));
  const columns = {
    Stage: (row) => h("span", { title: row.title }, row.name),
    Share: (row) => w.meter(row.weight, largest, row.weight < 0 ? "bad" : "good"),
    ">Tokens": (row) => f.compact(row.tokens),
    ">Saved": (row) => w.saving(row.usd, f.digitsFor(Object.values(usd))),
  };
  const body = rows.length ? w.table(columns, rows) : w.nothing("No stage has changed a request yet.");
  return w.card("Saving by stage", "estimates", body);
}

function misses({ misses: dearest, stats }, { parameters: { days, user } }) {
  if (!dearest.length) return w.card("Dearest cache misses", null, w.nothing("No request missed the cache."));
  const digits = f.digitsFor(dearest.map((trace) => trace.cache_miss.cost_usd));
  const columns = {
    Cause: (trace) => h("a.row", { href: requestLink(trace) }, w.prose(f.sentence(trace.cache_miss.cause))),
    When: (trace) => h("span.muted.fixed", f.moment(trace.at)),
    ">Tokens": (trace) => f.compact(trace.cache_miss.tokens),
    ">Extra cost": (trace) => f.money(trace.cache_miss.cost_usd, digits),
  };
  const causes = Object.entries(stats.cache_misses).map(([by, miss]) =>
    h("li", `${CAUSES[by] ?? by}: ${f.plural(miss.requests, "miss", "misses")}`, h("b", f.money(miss.cost_usd))),
  );
  const all = h("a", { href: link("requests", { days, user, show: "misses" }) }, "All misses");
  return w.card("Dearest cache misses", all, w.table(columns, dearest), h("ul.legend", causes));
}

function holdout(groups) {
  const rows = [
    { name: "Cost", show: f.money, ...groups.cost_usd },
    { name: "Turns", show: f.decimal, ...groups.turns },
  ];
  const tones = { lower: "good", higher: "bad" };
  const columns = {
    "Mean per conversation": (row) => row.name,
    [`>Treated (${f.count(groups.treated_conversations)})`]: (row) => row.show(row.treated),
    [`>Left alone (${f.count(groups.holdout_conversations)})`]: (row) => row.show(row.holdout),
    ">Change": (row) => f.change(row.change_percent),
    ">95% interval": (row) => row.interval_percent?.map((end) => f.change(end)).join(" to ") ?? f.change(null),
    Verdict: (row) => (row.verdict ? w.badge(row.verdict, tones[row.verdict]) : h("span.muted", f.sentence(row.reason))),
  };
  return w.card("Holdout", "measured, so it includes the model's own reaction", w.table(columns, rows));
}
