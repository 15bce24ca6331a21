// Where the money went, and what would have saved more of it.

import { advice } from "./advice.js";
import { get, link, requestLink, scopeOf, timeZone } from "./api.js";
import { budgetCard } from "./budgets.js";
import { chart } from "./chart.js";
import { conversationTable } from "./conversations.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { missTable, uncachedCard } from "./misses.js";
import { userName, withTitles } from "./names.js";
import { quota } from "./quota.js";
import { SAVINGS, TIERS, savingValues, withGaps } from "./series.js";
import { spendCard } from "./spend.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const STAGES_SHOWN = 6;
const CAUSES = { expiry: "Expiry", client: "The client", thinwire: "thinwire", unknown: "Unknown" };

export async function overview(route, status) {
  const scope = scopeOf(route.parameters);
  const groupings = ["project", status.users.some(Boolean) && scope.user === undefined ? "user" : "model"];
  const [tuning, data, budgets, ...spent] = await Promise.all([
    get("tuning"),
    get("overview", { ...scope, ...timeZone() }),
    get("budgets", { user: scope.user }),
    ...groupings.map((by) => get("spend", { ...scope, by })),
  ]);
  const { stats } = data;
  if (!status.seq && !stats.requests) return [welcome(status), tuning && advice(tuning)];
  const size = `${f.plural(stats.requests, "request")} in ${f.plural(stats.conversations, "conversation")}`;
  const head = w.heading("Overview", scope.user === undefined ? size : `${size}, of ${userName(scope.user)}`, w.scopeControls(route, status));
  const plans = await quota(data.quota);
  if (!stats.requests) return [head, w.nothing("No requests in this period."), tuning && advice(tuning), budgetCard(budgets), plans];
  const dearest = await withTitles(data.conversations);
  const all = h("a", { href: link("conversations", { ...scope, sort: "cost" }) }, "All conversations");
  // A project's card says nothing until some request has named one.
  const shares = spent.filter(({ rows }) => rows.some((row) => row.key)).map(({ by, rows }) => spendCard(by, rows, scope));
  return [
    head,
    headline(stats),
    caveats(stats),
    budgetCard(budgets),
    plans,
    w.card("Spend and net saving", data.timeline && `per ${stepName(data.timeline.step)}${stats.plan_usd ? ", with plan use at API prices" : ""}`, spend(data)),
    h("div.pair", shares),
    (status.user === null || status.url) && advice(tuning),
    uncachedCard(data.uncached),
    dearest.length > 0 && w.card("Dearest conversations", all, conversationTable(dearest, status)),
    misses(data, scope),
    stages(stats),
    stats.holdout && holdout(stats.holdout),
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
  return w.tiles(
    w.costTile("Spend", stats.cost_usd, stats.plan_usd, stats.cost_reason),
    w.savingTile(stats),
    w.tile("Read from cache", f.percent(hitRate), prompt ? `of ${f.compact(prompt)} prompt tokens` : "no usage reported"),
    w.tile("Lost to cache misses", f.money(missCost), `in ${f.plural(missed, "request")}`),
  );
}

function caveats(stats) {
  const unpriced = `${f.plural(stats.unpriced_turns, "turn")} had no usage or no known price.`;
  const remedy = "They are left out of the money. The setting `models` can state a model's prices.";
  return [
    stats.unpriced_turns > 0 && w.notice("warn", unpriced, w.prose(remedy)),
    stats.estimated_usd > 0 && w.notice("warn", `Budgets count ${f.money(stats.estimated_usd)} more.`, "That is an estimate, for costs that are not known."),
    stats.waiting_requests > 0 && w.notice("warn", `Not counted yet: ${f.plural(stats.waiting_requests, "request")}.`, "The store cannot be written at the moment."),
    stats.lost_requests > 0 && w.notice("warn", `Not counted: ${f.plural(stats.lost_requests, "request")}.`, "The store could not take them."),
    stats.skipped_logs.length > 0 && w.notice("warn", `Skipped in the clients' logs: ${f.plural(stats.skipped_logs.length, "part")}.`, stats.skipped_logs.slice(0, 3).join("; ")),
    stats.damaged_at > 0 && w.notice("warn", "The store was damaged, and has been repaired.", "It may lack earlier requests."),
    stats.requests_in_doubt > 0 && w.notice("warn", `The cost of ${f.plural(stats.requests_in_doubt, "request")} is in doubt.`, "Each one's page says why."),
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

function spend({ timeline, stats }) {
  if (!timeline) return w.nothing(`Nothing to draw: ${stats.cost_reason ?? "the traces of these requests have expired"}.`);
  const [label, tick] = [f.timeLabel(timeline.step ?? 1), f.tickLabel(timeline.step ?? 1, timeline.points)];
  const points = withGaps(timeline).map(({ at, id, requests = 0, saved = 0, ...costs }) => ({
    values: { ...costs, ...savingValues(saved) },
    tick: tick(at),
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
    "Share?": (row) => w.meter(row.weight, largest, row.weight < 0 ? "bad" : "good"),
    ">Tokens": (row) => f.compact(row.tokens),
    ">Saved": (row) => w.saving(row.usd, f.digitsFor(Object.values(usd))),
  };
  const body = rows.length ? w.table(columns, rows) : w.nothing("No stage has changed a request yet.");
  return w.card("Saving by stage", "estimates", body);
}

function misses({ misses: dearest, stats }, scope) {
  if (!dearest.length) return w.card("Dearest cache misses", null, w.nothing("No request missed the cache."));
  const causes = Object.entries(stats.cache_misses).map(([by, miss]) =>
    h("li", `${CAUSES[by] ?? by}: ${f.plural(miss.requests, "miss", "misses")}`, h("b", f.money(miss.cost_usd))),
  );
  const all = h("a", { href: link("requests", { ...scope, show: "misses" }) }, "All misses");
  return w.card("Dearest cache misses", all, h("ul.legend.above", causes), missTable(dearest));
}

function holdout(groups) {
  const rows = [
    { name: "Cost", show: f.money, ...groups.cost_usd },
    { name: "Turns", show: f.decimal, ...groups.turns },
  ];
  const tones = { lower: "good", higher: "bad" };
  const columns = {
    "Mean per conversation": (row) => row.name,
    [`>Treated (${f.count(groups.treated_conversations)})?`]: (row) => row.show(row.treated),
    [`>Left alone (${f.count(groups.holdout_conversations)})?`]: (row) => row.show(row.holdout),
    ">Change": (row) => f.change(row.change_percent),
    ">95% interval?": (row) => row.interval_percent?.map((end) => f.change(end)).join(" to ") ?? f.change(null),
    Verdict: (row) => (row.verdict ? w.badge(row.verdict, tones[row.verdict]) : h("span.muted", f.sentence(row.reason))),
  };
  return w.card("Holdout", "measured, so it includes the model's own reaction", w.table(columns, rows));
}
