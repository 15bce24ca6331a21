// The list of conversations.

import { conversationLink, get } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { conversationName, userName, withTitles } from "./names.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const PAGE = 50;
const ORDERS = { "": "Recent", cost: "Dearest", saved: "Most saved", turns: "Longest" };

export async function conversations(route, status) {
  if (!status.seq) return welcome(status);
  const { days, user, sort, project, client, session } = route.parameters;
  const skip = Number(route.parameters.skip ?? 0);
  const found = await get("conversations", { days, user, sort, project, client, session, skip, in_period: true, last: PAGE + 1 });
  const rows = await withTitles(found.slice(0, PAGE));
  return [
    w.heading(
      "Conversations",
      days && "The figures cover this period only.",
      w.narrowings(route, "project", "client", "session"),
      w.choice("Order", route, "sort", ORDERS),
      w.scopeControls(route, status),
    ),
    h("section.card", rows.length ? conversationTable(rows, status) : w.nothing("No conversations here.")),
    w.pager(route, {
      Previous: skip > 0 && { skip: Math.max(0, skip - PAGE) },
      Next: found.length > PAGE && { skip: skip + PAGE },
    }),
  ];
}

export function conversationTable(rows, status) {
  const digits = f.digitsFor(rows.map((row) => row.cost_usd));
  const named = (row) => {
    const { name, facts } = conversationName(row);
    const first = [
      h("a.row.clipped", { href: conversationLink(row.id, row.user) }, name),
      row.repeated_calls >= status.loop_calls && w.badge("loop", "warn"),
      row.group === "holdout" && w.badge("holdout"),
    ];
    return w.twoLines(first, w.dotted(facts, h("span.id", f.shortId(row.id))));
  };
  const columns = {
    Conversation: named,
    "User?": status.users.some(Boolean) && ((row) => userName(row.user)),
    "Model?": (row) => h("span.clipped.short", row.model),
    "Last request?": (row) => h("span.muted.fixed", f.minute(row.last_at)),
    ">Turns?": (row) => f.count(row.turns),
    ">Context?": (row) => f.compact(row.context_tokens),
    ">Misses?": (row) => h(row.misses ? "span" : "span.muted", f.count(row.misses)),
    ">Cost": (row) => w.cost(row.cost_usd, digits, row.subscription_cost_usd > 0),
    ">Saved (est.)": (row) => w.savingCell(row, digits),
    ">Saved %?": w.savedShare,
  };
  return w.table(columns, rows);
}
