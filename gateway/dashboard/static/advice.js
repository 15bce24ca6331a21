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
  const explained = ({ summary, reason, risk, state }) => [summary, state !== "applied" && reason, risk && `Risk: ${risk}`];
  const lever = (one) => [
    h("div", h("strong", one.name), one.client && h("span.muted", ` · ${clientName(one.client)}`), " ", w.badge(one.state, TONES[one.state])),
    h("p.muted.remedy", w.prose(explained(one).filter(Boolean).map(f.fullSentence).join(" "))),
    one.command && one.state === "needs a trial" && h("p.remedy", h("code", one.command), w.copyButton(one.command, "Copy", `Copy the trial of ${one.name}`)),
  ];
  const share = (percent) => h(`span.${w.toneOf(percent) || "muted"}`, f.percent(percent));
  const columns = {
    Lever: lever,
    ">Bill saved": ({ bill_saved, ceiling }) => (bill_saved == null && ceiling != null ? h("span.muted.fixed", `at most ${f.percent(ceiling)}`) : share(bill_saved)),
    ">Worst conversation?": ({ worst_saved }) => share(worst_saved),
  };
  const [open, rest] = [true, false].map((wanted) => tuning.levers.filter(({ state }) => (state === "recommended") === wanted));
  return w.card(
    "What would save more",
    w.prose(`simulated by \`thinwire tune\` on ${f.minute(tuning.made_at)}`),
    tuning.bill_saved != null && h("p", together(tuning)),
    open.length ? w.table(columns, open) : h("p.muted", "No other setting is recommended."),
    h("p.footnote", open.length ? "To apply them, or to price them again: " : "To price them again: ", h("code", tuning.command ?? "thinwire tune")),
    h("p.footnote.clipped", { title: tuning.source }, `Priced from ${tuning.source}.`),
    rest.length > 0 && h("details.earlier", { "data-key": "levers" }, h("summary", f.plural(rest.length, "other lever")), w.table(columns, rest)),
  );
}

function together({ bill_saved, worst_saved, bill_usd, subscription }) {
  const bill = `a bill of ${f.money(bill_usd)}${subscription ? " at API prices" : ""}`;
  const worst = worst_saved == null ? "" : `, and ${f.percent(worst_saved)} in the worst conversation`;
  return `The levers that were then recommended or applied save ${f.percent(bill_saved)} of ${bill} together${worst}.`;
}
