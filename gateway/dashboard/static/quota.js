// How much of a subscription's limits was used, as the provider's headers said.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { withGaps } from "./series.js";
import * as w from "./widgets.js";

const PROVIDERS = { anthropic: "Claude", "openai-responses": "ChatGPT" };
const SERIES = [{ key: "quota", label: "Highest use reported" }];
const UNITS = { m: "minute", h: "hour", d: "day" };

export const quota = (windows) => windows.length > 0 && h("div.pair", windows.map(windowCard));

function windowCard({ dialect, window, used_percent, resets_at, at, step, points }) {
  const length = window.replace(/^7d/, "weekly").replace(/^(\d+)([mhd])/, (_, n, unit) => `${n}-${UNITS[unit]}`);
  const label = `${PROVIDERS[dialect] ?? dialect}: ${length.replaceAll("_", " ")} quota`;
  const reset = resets_at && `${resets_at * 1000 > Date.now() ? "resets" : "was reset"} ${f.minute(resets_at)}`;
  const time = f.tickLabel(step, points);
  const bars = withGaps({ step, points }).map((point) => ({ values: { quota: point.used_percent }, tick: time(point.at), title: f.minute(point.at) }));
  const [picture] = chart({ label, series: SERIES, points: bars, format: f.percent, tickFormat: (n) => `${n}%`, height: 130, ceiling: 100 });
  return w.card(label, w.dotted(`${f.count(used_percent)}% used at ${f.minute(at)}`, reset), picture);
}
