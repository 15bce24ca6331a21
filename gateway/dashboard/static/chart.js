// A stacked bar chart. Arrow keys and the pointer pick a bar; Enter or a click opens it.

import { fill, h, svg } from "./dom.js";
import { sum } from "./format.js";
import { swatch } from "./widgets.js";

const MARGIN = { left: 52, right: 8, bottom: 24 };
const MARK_ROW = 13;
const MAX_BAR = 44;
const MARK_SHAPES = {
  miss: "m0 5l5.5-9.5h-11z",
  prune: "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z",
  recall: "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0z",
  loop: "m-4-4h8v8h-8z",
};

/**
 * Each of `points` has `values` by series key, a `tick` and a `title`, and may have an `href` and
 * `marks` ({key, text}), and a `number` whose round values get the ticks. `marks` gives
 * the legend's label for each key. The scale reaches `ceiling` at least.
 */
export function chart({ label, series, points, format, tickFormat, marks = {}, height = 260, ceiling = 0 }) {
  const used = series.filter(({ key }) => points.some((point) => point.values[key]));
  const picture = svg("svg", { height, "aria-hidden": "true" });
  const cursor = h("div.cursor", { hidden: true });
  const tip = h("div.tip", { hidden: true, "aria-live": "polite" });
  const attributes = { tabindex: 0, role: "application", "aria-label": `${label}. Use the arrow keys.` };
  const frame = h("div.chart", { ...attributes, "data-key": label }, cursor, picture, tip);
  let layout = null;
  let picked = null;

  function pick(index) {
    picked = index === null ? null : Math.max(0, Math.min(points.length - 1, index));
    cursor.hidden = tip.hidden = picked === null || !layout;
    if (tip.hidden) return;
    fill(tip, describe(points[picked], used, format));
    const left = layout.x(picked);
    const beside = left > layout.width / 2 ? left - tip.offsetWidth - 10 : left + layout.slot + 10;
    Object.assign(cursor.style, { left: `${left}px`, width: `${Math.max(1, layout.slot)}px` });
    tip.style.left = `${Math.max(0, Math.min(beside, layout.width - tip.offsetWidth))}px`;
  }

  function open() {
    if (points[picked]?.href) location.hash = points[picked].href;
  }

  function pickAt(event) {
    const x = event.clientX - frame.getBoundingClientRect().left - MARGIN.left;
    if (layout) pick(Math.floor(x / layout.slot));
  }

  frame.classList.toggle("opens", points.some((point) => point.href));
  frame.addEventListener("pointermove", pickAt);
  frame.addEventListener("pointerleave", () => pick(null));
  frame.addEventListener("click", (event) => (pickAt(event), open()));
  frame.addEventListener("focus", () => pick(picked ?? points.length - 1));
  frame.addEventListener("blur", () => pick(null));
  frame.addEventListener("keydown", (event) => {
    const from = picked ?? points.length;
    const moves = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity, Escape: null };
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter") open();
    if (!(event.key in moves)) return;
    event.preventDefault();
    pick(moves[event.key]);
  });
  new ResizeObserver(() => {
    if (!frame.clientWidth) return;
    layout = layOut(points, used, frame.clientWidth, height, ceiling);
    fill(picture, axes(layout, points, tickFormat), bars(layout, points, used), markers(layout, points));
  }).observe(frame);
  return [frame, legend(used, marks, points)];
}

function layOut(points, series, width, height, ceiling) {
  const reach = (point, side) => sum(series.map(({ key }) => side(0, point.values[key] ?? 0)));
  const high = Math.max(ceiling, ...points.map((point) => reach(point, Math.max))) || 1;
  const low = Math.min(...points.map((point) => reach(point, Math.min)));
  const top = 10 + MARK_ROW * Math.max(...points.map((point) => point.marks?.length ?? 0));
  const step = roundStep((high - low) / (height / 36));
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(n * step);
  const slot = (width - MARGIN.left - MARGIN.right) / points.length;
  const x = (index) => MARGIN.left + index * slot;
  const y = (value) => top + ((high - value) / (high - low)) * (height - top - MARGIN.bottom);
  return { width, height, slot, step, ticks, x, y, peak: (point) => y(reach(point, Math.max)) };
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

function axes({ width, height, slot, step, ticks, x, y }, points, tickFormat) {
  const lines = ticks.map((value) => {
    const level = Math.round(y(value)) + 0.5;
    return [
      svg(`path.${value ? "grid" : "zero"}`, { d: `M${MARGIN.left} ${level}H${width - MARGIN.right}` }),
      svg("text", { x: MARGIN.left - 8, y: level + 4, "text-anchor": "end" }, tickFormat(value, step)),
    ];
  });
  const room = 7 * Math.max(...points.map((point) => point.tick.length));
  const every = roundStep(Math.max(1, (room + 40) / slot));
  let free = 0; // where there is room for the next label
  const labels = points.map((point, index) => {
    const middle = x(index) + slot / 2;
    const isDue = point.number ? point.number % every === 0 : point.tick !== points[index - 1]?.tick && middle >= free;
    if (!isDue || middle + room / 2 > width) return null;
    free = middle + room + 24;
    return svg("text", { x: middle, y: height - 5, "text-anchor": "middle" }, point.tick);
  });
  return [lines, labels];
}

/** One path a series, however many bars there are. */
function bars({ slot, x, y }, points, series) {
  const width = slot < 4 ? slot : Math.min(MAX_BAR, slot - Math.max(1, slot * 0.18));
  const above = points.map(() => 0);
  const below = points.map(() => 0);
  const paths = series.map(({ key }) => {
    const boxes = points.map((point, index) => {
      const value = point.values[key];
      if (!value) return "";
      const stack = value > 0 ? above : below;
      const from = y(stack[index]);
      stack[index] += value;
      return `M${x(index) + (slot - width) / 2} ${from}h${width}V${y(stack[index])}h${-width}z`;
    });
    return svg(`path.bars.is-${key}`, { d: boxes.join("") });
  });
  const tile = { id: "hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  const hatch = svg("pattern", tile, svg("rect", { width: 5, height: 5 }), svg("path", { d: "M2.5 0v5" }));
  return [hatch, paths];
}

function markers({ slot, x, peak }, points) {
  return points.map((point, index) =>
    (point.marks ?? []).map(({ key }, row) => mark(key, x(index) + slot / 2, peak(point) - 9 - row * MARK_ROW)),
  );
}

const mark = (key, x, y) => svg(`path.mark.is-${key}`, { d: `M${x} ${y}${MARK_SHAPES[key]}` });
const markIcon = (key) => svg("svg.icon", { width: 12, height: 12, "aria-hidden": "true" }, mark(key, 6, 6));

function describe(point, series, format) {
  const rows = series
    .filter(({ key }) => point.values[key])
    .map(({ key, label }) => h("div.line", swatch(key), h("span.clipped", label), h("b", format(point.values[key]))));
  const notes = (point.marks ?? []).map(({ key, text }) => h("div.line.note", markIcon(key), h("span", text)));
  return [h("strong", point.title), rows.reverse(), notes];
}

function legend(series, marks, points) {
  const present = new Set(points.flatMap((point) => point.marks ?? []).map(({ key }) => key));
  return h(
    "ul.legend",
    series.map(({ key, label, title, total }) => h("li", { title }, swatch(key), h("span.clipped", label), total && h("b", total))),
    Object.entries(marks).map(([key, label]) => present.has(key) && h("li", markIcon(key), label)),
  );
}
