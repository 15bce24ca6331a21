// Figures as text. What was not measured is a dash, never 0.

const MISSING = "–";
const locale = "en-US";
const compactFormat = new Intl.NumberFormat(locale, { notation: "compact", maximumSignificantDigits: 3 });

const known = (format) => (value, ...rest) => (value == null ? MISSING : format(value, ...rest));
const signed = (value, text) => (value < 0 ? `−${text}` : text);
const fixed = (value, digits) =>
  Math.abs(value).toLocaleString(locale, { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = known((value) => signed(value, fixed(value, 0)));
export const decimal = known((value, digits = 1) => signed(value, fixed(value, digits)));
export const compact = known((value) => signed(value, compactFormat.format(Math.abs(value))));
export const percent = known((value) => `${decimal(value)}%`);
export const change = known((value) => `${value > 0 ? "+" : ""}${percent(value)}`);
export const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
export const shortId = (id) => id.slice(0, 8);
export const shortPath = (path) => path.replace(/^.+[/\\](?=[^/\\]+[/\\][^/\\]+$)/, "…/");

export const money = known((usd, digits = Math.abs(usd) >= 0.1 ? 2 : 4) => {
  if (isNothing(usd)) return "$0";
  const least = 10 ** -digits;
  const isTiny = Math.abs(usd) < least / 2;
  return isTiny ? `${usd < 0 ? ">−" : "<"}$${fixed(least, digits)}` : signed(usd, `$${fixed(usd, digits)}`);
});

/** Apart from the noise of floating point. */
export const isNothing = (usd) => Math.abs(usd) < 1e-9;

/** One number of digits for a whole column of money, so that it lines up. */
export const digitsFor = (amounts) => (amounts.some((usd) => Math.abs(usd) >= 0.25) ? 2 : 4);

export function moneyTick(usd, step) {
  if (step >= 1) return signed(usd, `$${compact(Math.abs(usd))}`);
  return money(usd, Math.max(2, Math.ceil(-Math.log10(step) - 1e-9)));
}

export const bytes = known((size) => {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${decimal(size / 1e3)} kB` : `${decimal(size / 1e6, 2)} MB`;
});

export const duration = known((seconds) => {
  if (seconds < 1) return `${decimal(seconds * 1000, seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 90) return `${decimal(seconds, seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${count(seconds / 60)} min`;
  return seconds < 172800 ? `${decimal(seconds / 3600)} h` : `${decimal(seconds / 86400)} days`;
});

const DATE = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const SECOND = { ...MINUTE, second: "2-digit" };
const clock = (options) => {
  const format = new Intl.DateTimeFormat(locale, options);
  return (at) => format.format(at * 1000);
};

export const moment = clock({ ...DATE, ...SECOND });
export const minute = clock({ ...DATE, ...MINUTE });

/** As much of a time as tells apart points that are `step` seconds from each other. */
export function timeLabel(step) {
  if (step >= 86400) return clock(DATE);
  if (step >= 1800) return minute;
  return clock(step >= 60 ? MINUTE : SECOND);
}

/** For the axis under `points`. Over several days, it marks where each one starts. */
export const tickLabel = (step, points) => timeLabel(points.at(-1).at - points[0].at > 2 * 86400 ? 86400 : step);

/** Of a trace or a conversation. */
export function savedUsd({ cost_usd, direct_cost_usd }) {
  return cost_usd == null || direct_cost_usd == null ? null : direct_cost_usd - cost_usd;
}

export function savedPercent(item) {
  return item.direct_cost_usd ? (100 * savedUsd(item)) / item.direct_cost_usd : null;
}

export const promptTokens = (usage) => usage && usage.input + usage.cache_read + usage.cache_write;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const fullSentence = (text) => sentence(text).replace(/\.?$/, ".");
