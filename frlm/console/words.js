// Figures and times, as people write them.

export { joined, percent, plural, whole } from "./viewer/figures.js";

export function dollars(usd) {
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  const fixed = { minimumFractionDigits: 2, maximumFractionDigits: digits };
  return `$${usd.toLocaleString("en-US", fixed)}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = (bytes / 1024 ** power).toLocaleString("en-US", { maximumFractionDigits: 1 });
  return `${amount} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

const DAY_AND_TIME = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const recent = new Intl.DateTimeFormat(undefined, DAY_AND_TIME);
const older = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return (date.getFullYear() === new Date().getFullYear() ? recent : older).format(date);
}

export function place({ file, page, lines, ocr }) {
  const [first, last] = lines ?? [];
  const span = first === last ? `line ${first}` : `lines ${first} to ${last}`;
  const where = page ? `page ${page}` : lines && span;
  return [file, where, ocr && "read by OCR"].filter(Boolean).join(", ");
}
