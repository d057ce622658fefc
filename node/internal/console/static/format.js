// Numbers, sizes and times in words.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (n) => whole.format(n);

export const shortCount = (n) => brief.format(n);

export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;

export const perSecond = (n) => `${shortCount(n < 10 ? n : Math.round(n))}/s`;

export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

export const speed = (bytes) => `${size(bytes)}/s`;

export function duration(seconds) {
  const s = Math.floor(seconds);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 172_800) return `${Math.floor(s / 3600)}h ${Math.floor((s % 3600) / 60)}m`;
  return `${Math.floor(s / 86_400)}d ${Math.floor((s % 86_400) / 3600)}h`;
}

export const ago = (seconds) => `${duration(seconds).split(" ")[0]} ago`;

export const milliseconds = (seconds) => `${(seconds * 1000).toFixed(seconds < 0.1 ? 1 : 0)} ms`;

const timeFields = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" };
const [thisYear, otherYear] = [timeFields, { ...timeFields, year: "numeric" }].map((fields) => new Intl.DateTimeFormat("en-GB", fields));

export function time(when) {
  const date = new Date(when);
  return (date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(date);
}

// Control characters and those that reorder text are shown as escapes, so that one text cannot pass for another.
export const visible = (text) =>
  text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const words = (name) => name.replaceAll("_", " ");

export const sentence = (text) => text.replace(/^(the|an?|it|no|there|this) /, (word) => word[0].toUpperCase() + word.slice(1));
