// What `thinwire tune` last found.

import { h } from "./dom.js";
import * as f from "./format.js";
import { clientName } from "./names.js";
import * as w from "./widgets.js";

const TONES = { recommended: "good", applied: "", "not recommended": "muted", "needs a trial": "warn" };

export function advice(tuning) {
  if (!tuning) {
    const text = "It prices each setting that could lower this bill, on your own logs, and changes nothing until you agree.";
    return w.notice("good", w.prose("Run `thinwire tune`."), text);
  }
  const lever = ({ name, client, summary, reason, risk, state, command }) => [
    h("div", h("strong", name), client && h("span.muted", ` · ${clientName(client)}`), " ", w.badge(state, TONES[state])),
    h("p.muted.remedy", w.prose([summary, state === "recommended" ? risk && `Risk: ${risk}` : reason].filter(Boolean).map(f.fullSentence).join(" "))),
    command && state === "needs a trial" && h("p.remedy", h("code", command), w.copyButton(command, "Copy", `Copy the trial of ${name}`)),
  ];
  const columns = {
    Lever: lever,
    ">Bill saved": ({ bill_saved }) => h(`span.${w.toneOf(bill_saved) || "muted"}`, f.percent(bill_saved)),
  };
  const [open, rest] = [true, false].map((wanted) => tuning.levers.filter(({ state }) => (state === "recommended") === wanted));
  return w.card(
    "What would save more",
    w.prose(`simulated by \`thinwire tune\` on ${f.minute(tuning.made_at)}`),
    open.length ? w.table(columns, open) : h("p.muted", "No other setting is recommended."),
    open.length > 0 && h("p.footnote", w.prose("Run `thinwire tune` to apply them, or to price them again.")),
    h("p.footnote.clipped", { title: tuning.source }, `Priced from ${tuning.source}.`),
    rest.length > 0 && h("details.earlier", { "data-key": "levers" }, h("summary", f.plural(rest.length, "other lever")), w.table(columns, rest)),
  );
}
