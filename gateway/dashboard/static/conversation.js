// One conversation, turn by turn.

import { get, link, requestLink } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { requestTable } from "./requests.js";
import { PARTS, SAVINGS, contextOf, savingValues } from "./series.js";
import * as w from "./widgets.js";

const LISTED = 15;
const MARKS = { miss: "Cache miss", prune: "Pruning", recall: "Recall", loop: "Repeated call" };
const COSTS = [
  { key: "cost", label: "Cost" },
  { key: "miss", label: "Added by a cache miss" },
  ...SAVINGS,
];

export async function conversation({ id, parameters: { user } }, status) {
  const found = await get(`conversations/${id}`, { user });
  const turns = found.requests.filter(({ kind, status }) => kind === "turn" && status && status < 400);
  turns.forEach((trace, index) => (trace.turn = found.turns - turns.length + index + 1));
  const facts = [found.model, found.user, `began ${f.moment(found.first_at)}`];
  const all = h("a", { href: link("requests", { conversation: id, user }) }, "All its requests");
  const source = w.costSource(found.subscription);
  return [
    w.heading(
      ["Conversation ", h("span.id", f.shortId(found.id))],
      facts.filter(Boolean).join(" · "),
      found.group && w.badge(found.group === "holdout" ? "holdout: left alone" : "treated"),
    ),
    loopWarning(turns, status.loop_calls),
    w.tiles(
      w.tile("Cost", f.money(found.cost_usd), found.unpriced_turns ? `${f.plural(found.unpriced_turns, "turn")} not priced` : source),
      w.savingTile(found),
      w.tile("Turns", f.count(found.turns), `with ${f.plural(found.misses, "cache miss", "cache misses")}`),
      w.tile("Context", f.compact(found.context_tokens), "tokens in the last prompt"),
    ),
    turns.length > 0 && charts(turns, found.turns, status.loop_calls),
    w.card("Latest requests", all, requestTable(found.requests.slice(-LISTED).reverse(), status, { alone: true })),
  ];
}

function loopWarning(turns, threshold) {
  const looping = turns.filter((trace) => trace.repeated_calls >= threshold);
  if (!looping.length) return null;
  const isNow = looping.at(-1) === turns.at(-1);
  const worst = isNow ? turns.at(-1) : looping.reduce((a, b) => (b.repeated_calls > a.repeated_calls ? b : a));
  const priced = looping.filter((trace) => trace.cost_usd !== null);
  const cost = `The turns marked as repeats cost ${f.money(f.sum(priced.map((trace) => trace.cost_usd)))}.`;
  return w.notice(
    "warn",
    isNow ? "The agent is in a loop." : "The agent was in a loop.",
    `It made the same call and got the same result ${worst.repeated_calls} times in a row, up to `,
    h("a", { href: requestLink(worst) }, `turn ${worst.turn}`),
    ". ",
    priced.length > 0 && cost,
  );
}

function charts(turns, total, threshold) {
  const point = (trace) => ({
    number: trace.turn,
    tick: String(trace.turn),
    title: `Turn ${trace.turn}${trace.pause_seconds >= 60 ? ` · after a pause of ${f.duration(trace.pause_seconds)}` : ""}`,
    href: requestLink(trace),
  });
  const contexts = turns.map((trace) => ({ ...point(trace), values: contextOf(trace), marks: marksOf(trace, threshold) }));
  const costs = turns.map((trace) => {
    const miss = Math.max(0, trace.cache_miss?.cost_usd ?? 0);
    return { ...point(trace), values: { cost: trace.cost_usd - miss, miss, ...savingValues(f.savedUsd(trace)) } };
  });
  const part = turns.length < total ? `the last ${f.count(turns.length)} turns, in ` : "";
  const context = { label: "Context by turn", series: PARTS, points: contexts, marks: MARKS, height: 280 };
  const cost = { label: "Cost by turn", series: COSTS, points: costs, height: 150 };
  return [
    w.card(context.label, `${part}tokens; the split is estimated from sizes`, chart({ ...context, format: f.count, tickFormat: f.compact })),
    turns.some((trace) => trace.cost_usd) && w.card(cost.label, null, chart({ ...cost, format: f.money, tickFormat: f.moneyTick })),
  ];
}

function marksOf(trace, threshold) {
  const texts = {
    miss: trace.cache_miss && w.prose(`Cache miss: ${trace.cache_miss.cause}`),
    prune: trace.pruned_results && `Pruned ${f.plural(trace.pruned_results, "old result")}`,
    recall: trace.recalls && `The agent asked back ${f.plural(trace.recalls, "withheld text")}`,
    loop: trace.repeated_calls >= threshold && `The same call and result, ${trace.repeated_calls} times in a row`,
  };
  return Object.entries(texts).flatMap(([key, text]) => (text ? [{ key, text }] : []));
}
