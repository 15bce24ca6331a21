// Each rewritten tool result, as it came in beside how it went out.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import * as f from "./format.js";
import { badge, copyButton, needsToken, nothing, notice, prose, saveAs } from "./widgets.js";

const OPEN_AT_FIRST = 3;
const RECALL_ID = 12;
const CONTEXT = 3;
const LONGEST_RUN = 24;
const EXPANDED_AT_ONCE = 500;
const LONGEST_LINE = 1500;
const RUN_NAMES = { same: "the same", removed: "left out", added: "added", changed: "changed" };
// Control characters would be invisible, and direction marks would reorder what is shown.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const tokensSaved = (change) => f.sum(Object.values(change.saved));
const isPruned = (change) => change.key.endsWith("-pruned");

/** `blocks` has the tool and the file of each block, by the start of its key. */
export function changeList(trace, changes, blocks, readsText) {
  if (!changes.length) return nothing("No tool result was rewritten.");
  const outside = changes.find((change) => change.key === "prune");
  const largestFirst = changes.filter((change) => change !== outside).toSorted((a, b) => tokensSaved(b) - tokensSaved(a));
  const fresh = largestFirst.filter((change) => change.is_new);
  const repeated = largestFirst.filter((change) => !change.is_new);
  const pruned = repeated.filter(isPruned).length;
  const earlier = `${f.plural(repeated.length, "result")} as decided on an earlier turn${pruned ? `, ${f.count(pruned)} of them pruned` : ""}`;
  const list = (some, open) => some.map((change, index) => panel(trace, change, blocks[change.key.slice(0, RECALL_ID)], index < open, readsText));
  return [
    outside && notice("warn", "Pruning.", f.fullSentence(outside.reason)),
    list(fresh, OPEN_AT_FIRST),
    repeated.length > 0 && disclosure("details.earlier", earlier, !fresh.length, () => list(repeated, fresh.length ? 0 : 1)),
  ];
}

/** Its content is made when it is first opened. */
function disclosure(selector, summary, open, content) {
  const body = h("div");
  const details = h(selector, { open }, h("summary", summary), body);
  const load = async () => {
    try {
      fill(body, await content());
    } catch (error) {
      fill(body, nothing(`This could not be loaded: ${error.message}.`));
    }
  };
  details.addEventListener("toggle", load, { once: true });
  return details;
}

function panel(trace, change, source, open, readsText) {
  const tokens = tokensSaved(change);
  const summary = [
    source?.tool && h("strong", source.tool),
    source?.file && h("span", { title: source.file }, f.shortPath(source.file)),
    /^[0-9a-f]{12}/.test(change.key) && h("span.id.muted", change.key.slice(0, RECALL_ID)),
    Object.keys(change.saved).map((stage) => badge(stage, "good")),
    !change.sent && badge("measured, not sent"),
    tokens > 0 && h("span.muted.last", `about ${f.plural(tokens, "token")} fewer`),
  ];
  const content = async () => diff(await get(`traces/${trace.id}/changes/${change.key}`));
  return disclosure("details.change", summary, open, readsText ? content : needsToken);
}

function diff({ key, before, after, rows, sent, reason }) {
  if (!rows) return nothing(prose(`${f.sentence(reason)}.`));
  const sides = [before.split("\n"), reason ? [] : after.split("\n")];
  const runs = [];
  for (const indices of rows) {
    const [left, right] = indices.map((index, side) => sides[side][index] ?? null);
    const kind = left === right ? "same" : right === null ? "removed" : left === null ? "added" : "changed";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, rows: [] });
    runs.at(-1).rows.push({ kind, indices, left, right });
  }
  const title = (name, side) => {
    const text = [before, after][side];
    const save = h("button.small", { type: "button", onclick: () => saveAs(`${key}-${side ? "out" : "in"}.txt`, new Blob([text])) }, "Download");
    const size = h("span.muted", f.plural(sides[side].length, "line"));
    return h("th", { colspan: 2, scope: "colgroup" }, name, size, copyButton(text, "Copy", `Copy what ${name.toLowerCase()}`), save);
  };
  const table = h(
    "table.diff",
    h("colgroup", h("col.gutter"), h("col"), h("col.gutter"), h("col")),
    h("thead", h("tr", title("Came in", 0), title(reason ? "Reached the model" : sent ? "Went out" : "Would have gone out", 1))),
    h("tbody", inPages(runs.flatMap(shortened))),
  );
  return [reason && nothing(f.fullSentence(reason)), table];
}

/** Makers of rows, so that what stays folded is never built. */
function shortened({ kind, rows }) {
  const kept = kind === "same" ? CONTEXT : LONGEST_RUN / 4;
  const makers = rows.map((one) => () => row(one));
  if (rows.length <= (kind === "same" ? 3 * CONTEXT : LONGEST_RUN)) return makers;
  const hidden = makers.slice(kept, -kept);
  const folded = () => fold(`${f.count(hidden.length)} more lines ${RUN_NAMES[kind]}`, hidden);
  return [...makers.slice(0, kept), folded, ...makers.slice(-kept)];
}

function inPages(makers) {
  const rest = makers.slice(EXPANDED_AT_ONCE);
  const shown = makers.slice(0, EXPANDED_AT_ONCE).map((make) => make());
  return rest.length ? [...shown, fold(`${f.count(rest.length)} more rows`, rest)] : shown;
}

function fold(text, makers) {
  const onclick = () => {
    const rows = inPages(makers);
    line.replaceWith(...rows);
    rows[0].tabIndex = -1;
    rows[0].focus({ preventScroll: true });
  };
  const line = h("tr.fold", h("td", { colspan: 4 }, h("button", { type: "button", onclick }, `Show ${text}`)));
  return line;
}

function row({ kind, indices, left, right }) {
  const [start, end] = kind === "changed" ? sharedEnds(left, right) : [0, 0];
  const isAlike = start + end > 0 && start + end >= Math.min(left.length, right.length) / 4;
  const side = (text, index, tag) => {
    if (text === null) return [h("td.absent"), h("td.absent")];
    const middle = text.slice(start, text.length - end);
    const parts = isAlike
      ? [shown(text.slice(0, start)), middle && h(tag, shown(middle)), shown(text.slice(text.length - end))]
      : shown(text);
    const tone = kind === "same" ? "" : tag;
    return [h(`td.gutter.${tone}`, index + 1), h(`td.text.${tone}`, parts)];
  };
  return h("tr", side(left, indices[0], "del"), side(right, indices[1], "ins"));
}

/** How much two lines share at their start and at their end, in whole characters. */
function sharedEnds(a, b) {
  const most = Math.min(a.length, b.length);
  const splitsPair = (at) => /[\udc00-\udfff]/.test(a[at] ?? "");
  let [start, end] = [0, 0];
  while (end < most && a.at(-1 - end) === b.at(-1 - end)) end++; // first, since stages fold starts
  while (start < most - end && a[start] === b[start]) start++;
  return [start && splitsPair(start) ? start - 1 : start, splitsPair(a.length - end) ? end - 1 : end];
}

function shown(text) {
  const escaped = (part) => part.replace(HIDDEN, (char) => {
    const code = char.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
  if (text.length <= LONGEST_LINE) return escaped(text);
  const rest = text.slice(LONGEST_LINE);
  const onclick = ({ target }) => target.replaceWith(escaped(rest));
  return [escaped(text.slice(0, LONGEST_LINE)), h("button", { type: "button", onclick }, `Show ${f.count(rest.length)} more characters`)];
}
