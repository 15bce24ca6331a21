// What the charts stack, from the bottom up.

import { compact, isNothing, promptTokens, sum } from "./format.js";

const series = (labels) => Object.entries(labels).map(([key, label]) => ({ key, label }));

export const TIERS = series({
  cache_read: "Cache reads",
  cache_write: "Cache writes",
  input: "Fresh input",
  output: "Output",
});

export const PARTS = series({
  unseen: "Unattributed",
  system: "System",
  tools: "Tool definitions",
  user: "User",
  assistant: "Assistant",
  calls: "Tool calls",
  results: "Tool results",
  saved: "Left out by thinwire",
});

export const SAVINGS = series({ saved: "Net saving (estimate)", lost: "Net loss (estimate)" });

export const savingValues = (usd) => (isNothing(usd) ? {} : usd > 0 ? { saved: usd } : { lost: usd });

/** A timeline's points, with an empty one for each step in which nothing happened. */
export function withGaps({ step, points }) {
  if (step === null) return points;
  const found = new Map(points.map((point) => [point.at, point]));
  const times = Array.from({ length: 1 + (points.at(-1).at - points[0].at) / step }, (_, n) => points[0].at + n * step);
  return times.map((at) => found.get(at) ?? { at });
}

// Dense text has more tokens than its size suggests. Past this, the provider counted something
// that sizes do not show, such as images or a history that it holds itself.
const MAX_SCALE = 1.3;

/** The prompt's tokens as the client sent it, and the factor by which sizes explain them. */
export function measure(trace) {
  const estimated = sum(Object.values(trace.context));
  const whole = trace.usage ? (trace.context_tokens ?? promptTokens(trace.usage)) + Math.max(0, trace.tokens_saved) : estimated;
  return { estimated, whole, scale: estimated ? Math.min(MAX_SCALE, whole / estimated) : 1 };
}

/** Tokens by part, estimated from sizes. What was sent adds up to the provider's own count. */
export function contextOf(trace) {
  const saved = Math.max(0, trace.tokens_saved);
  const { estimated, whole, scale } = measure(trace);
  const parts = Object.fromEntries(Object.entries(trace.context).map(([key, n]) => [key, n * scale]));
  parts.unseen = Math.max(0, Math.round(whole - estimated * scale));
  // Only results shrink, apart from the calls that go with results that were pruned whole.
  let owed = saved;
  for (const key of ["results", "unseen", "calls"]) {
    const taken = Math.min(owed, parts[key] ?? 0);
    parts[key] = (parts[key] ?? 0) - taken;
    owed -= taken;
  }
  return { ...parts, saved };
}

/** The series of tool results that are split among these tools or files, with their `latest` tokens. */
export function sourceSeries(names, latest, shorten) {
  const named = names.map((name, index) => ({ key: `source${index}`, label: shorten(name), title: name }));
  const all = [...named, { key: "unseen", label: "Other results" }];
  return all.map((one) => ({ ...one, total: compact(Math.round(latest[one.key] ?? 0)) }));
}

/** For `sourceSeries`. `sizes` has the estimated tokens of each name. */
export function sourcesOf(trace, sizes = []) {
  const { scale } = measure(trace);
  const results = (trace.context.results ?? 0) * scale;
  const named = Object.fromEntries(sizes.map((size, index) => [`source${index}`, size * scale]));
  const others = Math.max(0, Math.round(results - sum(Object.values(named))));
  return { unseen: others, ...named };
}
