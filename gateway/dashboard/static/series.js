// What the charts stack, from the bottom up.

import { promptTokens, sum } from "./format.js";

const series = (labels) => Object.entries(labels).map(([key, label]) => ({ key, label }));

export const TIERS = series({
  cache_read: "Cache reads",
  cache_write: "Cache writes",
  input: "Fresh input",
  output: "Output",
});

export const PARTS = series({
  unseen: "Not in the request",
  system: "System",
  tools: "Tool definitions",
  user: "User",
  assistant: "Assistant",
  calls: "Tool calls",
  results: "Tool results",
  saved: "Left out by thinwire",
});

// Past this, the provider counted text that the request does not hold, such as its own history.
const MAX_SCALE = 2.5;

/** Tokens by part. Sizes give the shares, and the provider's count the total that was sent. */
export function contextOf(trace) {
  const saved = Math.max(0, trace.tokens_saved);
  const estimated = sum(Object.values(trace.context));
  const whole = trace.usage ? promptTokens(trace.usage) + saved : estimated;
  const isScaled = whole <= MAX_SCALE * estimated;
  const scale = isScaled && estimated ? whole / estimated : 1;
  const parts = Object.fromEntries(Object.entries(trace.context).map(([key, n]) => [key, n * scale]));
  // Only results shrink, apart from the calls that go with results that were pruned whole.
  const fromResults = Math.min(saved, parts.results ?? 0);
  parts.results = (parts.results ?? 0) - fromResults;
  parts.calls = Math.max(0, (parts.calls ?? 0) - (saved - fromResults));
  return { ...parts, saved, unseen: isScaled ? 0 : whole - estimated };
}
