// One conversation, turn by turn.

import { get, link, requestLink } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { missTable } from "./misses.js";
import { conversationName, withTitles } from "./names.js";
import { requestTable } from "./requests.js";
import { PARTS, SAVINGS, contextOf, savingValues, sourceSeries, sourcesOf } from "./series.js";
import * as w from "./widgets.js";

const LISTED = 10;
const MISSES_LISTED = 5;
const SPLITS = { "": "By part", tools: "By tool", files: "By file" };
const MARKS = { miss: "Cache miss", prune: "Pruning", recall: "Recall", loop: "Repeated call" };
const COSTS = [
  { key: "cost", label: "Cost" },
  { key: "miss", label: "Added by a cache miss" },
  ...SAVINGS,
];

export async function conversation(route, status) {
  const [found] = await withTitles([await get(`conversations/${route.id}`, { user: route.parameters.user })]);
  const own = { conversation: found.id, user: found.user || null };
  const split = ["tools", "files"].find((name) => name === route.parameters.split);
  const [missed, sources] = await Promise.all([
    found.misses ? get("traces", { ...own, misses: true, sort: "cost", last: MISSES_LISTED }) : [],
    split && status.reads_text ? get(`conversations/${found.id}/context`, { user: own.user }) : null,
  ]);
  const turns = found.requests.filter(({ kind, status }) => kind === "turn" && status && status < 400);
  turns.forEach((trace, index) => (trace.turn = found.turns - turns.length + index + 1));
  const { name, facts } = conversationName(found);
  const listLink = (text, filter) => h("a", { href: link("requests", { ...route.scope, conversation: found.id, ...filter }) }, text);
  return [
    w.heading(
      name,
      w.dotted(facts, found.model !== name && found.model, found.user, w.copyable(found.id, "conversation's id", f.shortId(found.id))),
      found.group && w.badge(found.group === "holdout" ? "holdout: left alone" : "treated"),
      found.session && h("a.button", { href: link("conversations", { ...route.scope, session: found.session }) }, "Its session"),
      w.download("CSV", `thinwire-${found.id}.csv`, "traces.csv", own),
    ),
    route.scope.days && h("p.muted", "These figures cover the whole conversation, whatever period is chosen."),
    loopWarning(turns, status.loop_calls),
    w.tiles(
      w.costTile("Cost", found.cost_usd, found.subscription_cost_usd, found.unpriced_turns ? `${f.plural(found.unpriced_turns, "turn")} not priced` : null),
      w.savingTile(found),
      w.tile("Turns", f.count(found.turns), `with ${f.plural(found.misses, "cache miss", "cache misses")}`),
      w.tile("Context", f.compact(found.context_tokens), "tokens in the last prompt"),
    ),
    turns.length > 0 && [
      split && !sources && w.needsToken(),
      contextCard(route, turns, found.turns, status.loop_calls, sources && { ...sources[split], split }),
      costCard(turns),
    ],
    missed.length > 0 && w.card("Dearest cache misses", listLink("All its misses", { show: "misses" }), missTable(missed)),
    w.card("Latest requests", listLink("All its requests"), requestTable(found.requests.slice(-LISTED).reverse(), status, { alone: true })),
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

const pointOf = (trace) => ({
  number: trace.turn,
  tick: String(trace.turn),
  title: `Turn ${trace.turn}${trace.pause_seconds >= 60 ? ` · after a pause of ${f.duration(trace.pause_seconds)}` : ""}`,
  href: requestLink(trace),
});

/** With `sources`, the tool results are split among its tools or files. */
function contextCard(route, turns, total, threshold, sources) {
  const valuesOf = sources ? (trace) => sourcesOf(trace, sources.tokens[trace.id]) : contextOf;
  const points = turns.map((trace) => ({ ...pointOf(trace), values: valuesOf(trace), marks: marksOf(trace, threshold) }));
  const series = sources ? sourceSeries(sources.names, points.at(-1).values, sources.split === "files" ? f.shortPath : String) : PARTS;
  const label = "Context by turn";
  const notes = [
    turns.length < total && `These are the last ${f.count(turns.length)} turns.`,
    sources ? "Tool results only, in tokens as the client sent them, before thinwire's changes. The legend counts the last turn." : "The solid part of a bar is the provider's count of tokens.",
    sources?.names.length === 0 ? `No ${sources.split} were noted for this conversation.` : "The split is estimated from sizes.",
  ];
  return w.card(
    label,
    w.choice("Split", route, "split", SPLITS),
    chart({ label, series, points, marks: MARKS, height: 280, format: f.count, tickFormat: f.compact }),
    h("p.footnote", notes.filter(Boolean).join(" ")),
  );
}

function costCard(turns) {
  const points = turns.map((trace) => {
    const miss = Math.max(0, trace.cache_miss?.cost_usd ?? 0);
    return { ...pointOf(trace), values: { cost: trace.cost_usd - miss, miss, ...savingValues(f.savedUsd(trace)) } };
  });
  const label = "Cost by turn";
  const picture = () => chart({ label, series: COSTS, points, height: 150, format: f.money, tickFormat: f.moneyTick });
  return turns.some((trace) => trace.cost_usd) && w.card(label, null, picture());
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
