// The report of a trial: what a solved task cost in each arm, and how sure each difference is.

import { get, link } from "./api.js";
import { h } from "./dom.js";
import * as f from "./format.js";
import * as w from "./widgets.js";

const VALUES = { solved: f.percent, prompt_tokens: f.compact, output_tokens: f.compact, seconds: f.duration };
const LEAST_REACH = 10;

export async function trials({ parameters }) {
  const reports = await get("trials");
  const report = reports.find(({ id }) => id === parameters.id) ?? reports[0];
  if (!report) return w.heading("No trials yet", w.prose("`thinwire trial` runs your own tasks with and without thinwire."));
  const progress = `${f.count(report.finished_runs)} of ${f.plural(report.planned_runs, "run")}`;
  const spent = `${f.money(report.spent_usd)} spent${report.subscription ? " (API-price equivalent)" : ""}`;
  return [
    w.heading("Trial", w.dotted(f.shortPath(report.tasks_file), f.minute(report.started_at), progress, spent), trialChoice(reports, report)),
    report.state !== "finished" && w.notice("warn", "This trial is not finished.", w.prose(report.stopped ?? "The figures cover the runs so far.")),
    w.card("Cost per solved task", "measured in live runs", arms(report)),
    report.comparisons.map((comparison) => differences(comparison, report.confidence)),
    report.tasks.length > 1 && w.card("By task", "cost per solved task, and runs solved", tasks(report)),
    report.notes.map((note) => h("p.muted", w.prose(note))),
  ];
}

function trialChoice(reports, shown) {
  const onchange = ({ target }) => (location.hash = link("trials", { id: reports[target.selectedIndex].id }));
  const option = (report) => h("option", { selected: report === shown }, `${f.minute(report.started_at)} · ${report.id}`);
  return reports.length > 1 && h("select", { onchange, "aria-label": "Trial", "data-key": "trial" }, reports.map(option));
}

const solvedOf = (arm) => `${f.count(arm.solved)} of ${f.count(arm.runs)}`;

function arms(report) {
  const costs = report.arms.map((arm) => arm.cost_per_solved_usd ?? 0);
  const bar = (arm) => w.meter(arm.cost_per_solved_usd, Math.max(...costs), arm.name === report.baseline ? "is-tools" : "is-cost");
  const digits = f.digitsFor(costs);
  const columns = {
    Arm: (arm) => h("div.story.name", h("span.clipped", arm.name), arm.name === report.baseline && w.badge("baseline")),
    "?": (arm) => (arm.cost_per_solved_usd == null ? h("span.muted", arm.reason) : bar(arm)),
    ">Per solved task": (arm) => f.money(arm.cost_per_solved_usd, digits),
    ">Solved": solvedOf,
    ">Cost?": (arm) => f.money(arm.cost_usd, digits),
  };
  return w.table(columns, report.arms);
}

function differences({ arm, baseline, pairs, summary, measures }, confidence) {
  const ends = (measure) => [measure.change, ...(measure.interval ?? [])].filter((end) => end != null).map(Math.abs);
  const isDrawn = (measure) => measure.unit !== "per run" && measure.change != null;
  const reach = Math.min(100, Math.max(LEAST_REACH, ...measures.filter(isDrawn).flatMap(ends)));
  const value = (side) => (measure) =>
    measure.name.endsWith("_usd") ? f.money(measure[side], f.digitsFor([measure.baseline, measure.arm])) : (VALUES[measure.name] ?? f.decimal)(measure[side]);
  const columns = {
    Measure: (measure) => measure.label,
    ">Baseline?": value("baseline"),
    ">This arm?": value("arm"),
    ">Change": (measure) => changeIn(measure.unit, measure.change),
    "": (measure) => isDrawn(measure) && whisker(measure, reach),
    [`>${f.count(100 * confidence)}% interval?`]: (measure) =>
      h("span.muted", measure.interval?.map((end) => changeIn(measure.unit, end)).join(" to ") ?? f.change(null)),
    "Verdict?": verdict,
  };
  return w.card(`${arm} against ${baseline}`, f.plural(pairs, "pair of runs", "pairs of runs"), h("p.outcome", w.prose(summary)), w.table(columns, measures));
}

function changeIn(unit, change) {
  if (unit === "percent" || change == null) return f.change(change);
  return `${change > 0 ? "+" : ""}${f.decimal(change)}${unit === "points" ? " pts" : ""}`;
}

function toneOf({ name, verdict }) {
  const better = name === "solved" ? "higher" : "lower";
  return verdict === better ? "good" : ["higher", "lower"].includes(verdict) ? "bad" : "muted";
}

function verdict(measure) {
  const more = measure.more_runs ? `about ${f.plural(measure.more_runs, "more run")} would tell` : measure.reason;
  return [w.badge(measure.change === null ? "cannot be compared" : measure.verdict, toneOf(measure)), more && h("p.muted.remedy", more)];
}

/** The change as a dot and its interval as a line, about a rule at no change. */
function whisker(measure, reach) {
  const place = (change) => 50 + (50 * Math.max(-reach, Math.min(reach, change))) / reach;
  const [low, high] = (measure.interval ?? [measure.change, measure.change]).map(place);
  const line = h("i", { style: { left: `${low}%`, width: `${high - low}%` } });
  return h(`div.whisker.${toneOf(measure)}`, { role: "img", "aria-label": measure.verdict }, line, h("b", { style: { left: `${place(measure.change)}%` } }));
}

function tasks(report) {
  const digits = f.digitsFor(report.tasks.flatMap((task) => task.arms.map((arm) => arm.cost_per_solved_usd)));
  const cell = (name) => (task) => {
    const arm = task.arms.find((one) => one.name === name);
    return arm && [f.money(arm.cost_per_solved_usd, digits), h("span.muted.aside", solvedOf(arm))];
  };
  return w.table({ Task: (task) => task.name, ...Object.fromEntries(report.arms.map(({ name }) => [`>${name}`, cell(name)])) }, report.tasks);
}
