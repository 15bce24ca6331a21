// Who and what spent the money.

import { get, link, scopeOf, timeZone } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import { clientName, conversationName, userName, withTitles } from "./names.js";
import { welcome } from "./welcome.js";
import * as w from "./widgets.js";

const SHOWN = 200;
const NAMED = 100;
const ON_OVERVIEW = 6;
const GROUPINGS = { "": "Project", user: "User", client: "Client", model: "Model", session: "Session", class: "Class", agent: "Sub-agent", day: "Day", week: "Week", month: "Month" };
const OPENS = { project: "conversations", client: "conversations", session: "conversations", model: "requests", user: "" };

export async function spend(route, status) {
  const [scope, by] = [scopeOf(route.parameters), route.parameters.by ?? "project"];
  const { rows } = await get("spend", { ...scope, ...timeZone(), by });
  if (!status.seq && !rows.length) return welcome(status);
  if (["day", "week", "month"].includes(by)) rows.reverse();
  if (by === "session") await nameSessions(rows);
  const { user, ...others } = GROUPINGS;
  return [
    w.heading(
      "Spend",
      rows.length > 0 && `${spent(rows)} in ${f.plural(total(rows, "requests"), "request")}`,
      w.choice("Group by", route, "by", status.users.some(Boolean) ? GROUPINGS : others),
      w.scopeControls(route, status),
      w.download("CSV", `thinwire-spend-by-${by}.csv`, "spend.csv", { ...scope, ...timeZone(), by }),
    ),
    h("section.card", rows.length ? spendTable(firstOf(rows, SHOWN), by, scope, true) : w.nothing("No requests in this period.")),
  ];
}

export function spendCard(by, rows, scope) {
  const all = h("a", { href: link("spend", { ...scope, by: by !== "project" && by }) }, "Details");
  return w.card(`Spend by ${by}`, all, spendTable(firstOf(rows, ON_OVERVIEW), by, scope, false));
}

async function nameSessions(rows) {
  const dearest = rows.slice(0, NAMED);
  const titled = await withTitles(dearest.map(({ key }) => ({ session: key })));
  rows.forEach((row, at) => {
    if (row.key) row.named = conversationName({ ...row, model: row.key, title: titled[at]?.title });
  });
}

const total = (rows, field) => (rows.some((row) => row[field] != null) ? f.sum(rows.map((row) => row[field])) : null);

function spent(rows) {
  const [billed, plan] = ["billed_usd", "plan_usd"].map((field) => total(rows, field));
  return plan ? `${f.money(billed)} billed, and ${f.money(plan)} of plan use at API prices,` : f.money(billed);
}

/** The rest are added up in the last row, so that the rows still make the total. */
function firstOf(rows, count) {
  if (rows.length <= count) return rows;
  const rest = rows.slice(count - 1);
  const fields = ["requests", "cost_usd", "direct_cost_usd", "would_save_usd", "billed_usd", "plan_usd"];
  return [...rows.slice(0, count - 1), { others: rest.length, ...Object.fromEntries(fields.map((field) => [field, total(rest, field)])) }];
}

function spendTable(rows, by, scope, isDetailed) {
  const largest = Math.max(...rows.map((row) => row.cost_usd ?? 0));
  const digits = f.digitsFor([largest]);
  const hasPlan = rows.some((row) => row.plan_usd);
  const columns = {
    [f.sentence(by)]: (row) =>
      row.named ? w.twoLines(nameOf(row, by, scope), w.dotted(row.named.facts)) : h("div.story.name", nameOf(row, by, scope)),
    "Share?": (row) => row.cost_usd > 0 && w.meter(row.cost_usd, largest, "is-cost"),
    ">Requests?": isDetailed && ((row) => f.count(row.requests)),
    ">Prompt tokens?": isDetailed && ((row) => f.compact(f.promptTokens(row.usage))),
    ">Output?": isDetailed && ((row) => f.compact(row.usage?.output)),
    [hasPlan ? ">Billed" : ">Cost"]: (row) => f.money(row.billed_usd, digits),
    ">Plan use": hasPlan && ((row) => w.cost(row.plan_usd || null, digits, true)),
    [`>Saved (est.)${hasPlan ? "?" : ""}`]: (row) => w.savingCell(row, digits),
    ">Saved %?": isDetailed && w.savedShare,
  };
  return w.table(columns, rows);
}

function nameOf({ key, named, others }, by, scope) {
  if (others) return h("span.muted", `${f.count(others)} more`);
  if (!key && by !== "user") return h("span.muted", "Not named");
  if (!(by in OPENS)) return key;
  const name = by === "user" ? userName(key) : by === "client" ? clientName(key) : (named?.name ?? key);
  return h("a.row.clipped", { href: link(OPENS[by], { ...scope, [by === "model" ? "exact_model" : by]: key ?? "" }) }, name);
}
