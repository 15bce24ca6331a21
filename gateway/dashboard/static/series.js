// What the charts stack, from the bottom up.

import { isNothing, promptTokens, sum } from "./format.js";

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

// Dense text has more tokens than its size suggests. Past this, the provider counted something
// that sizes do not show, such as images or a history that it holds itself.
const MAX_SCALE = 1.3;

/** Tokens by part, estimated from sizes. What was sent adds up to the provider's own count. */
export function contextOf(trace) {
  const saved = Math.max(0, trace.tokens_saved);
  const estimated = sum(Object.values(trace.context));
  const whole = trace.usage ? promptTokens(trace.usage) + saved : estimated;
  const scale = estimated ? Math.min(MAX_SCALE, whole / estimated) : 1;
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
