// GPU-hours by day, as two plots and a table.

import { closedHash, drawPager, offsetIn } from "./address.js";
import { byId, colour, draw, figure, line, make, moment, noRows, row, swatch, warning } from "./dom.js";
import { colours } from "./queues.js";
import { ask } from "./server.js";

const DAY_MS = 86400e3;
const DAYS_SHOWN = 30;
const MAX_DAYS = 430;
const MAX_SERIES = 8;
const PER_PAGE = 50;
const KEPT_MS = 30e3;
const FIGURES = ["gpuHours", "guaranteed", "borrowed", "lost"];

const dayOf = (time) => new Date(time).toISOString().slice(0, 10);
let last = {};

/** A year of records takes a while to sum, so it is asked for less often than the rest. */
export async function askUsage({ from, to, by, queue }, status) {
  const end = Date.parse(to || status.at) || Date.now();
  const query = { from: from || dayOf(end - (DAYS_SHOWN - 1) * DAY_MS), to, by: `day,${by || "queue"}`, queue };
  const key = JSON.stringify(query);
  if (last.key !== key || Date.now() - last.at > KEPT_MS) last = { key, report: await ask("usage", query), at: Date.now() };
  return last.report;
}

function sums(rows, keyOf) {
  const found = new Map();
  for (const each of rows) {
    const sum = found.get(keyOf(each)) ?? Object.fromEntries(FIGURES.map((name) => [name, 0]));
    for (const name of FIGURES) sum[name] += each[name];
    found.set(keyOf(each), sum);
  }
  return found;
}

/** The next round figure, whose half is round too. */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

/** Stacked bars, one for each day. A series has a name, a colour, and `at`, which gives a day's value. */
function plot(title, days, series, hasGap) {
  const top = roundedUp(Math.max(...days.map((day) => series.reduce((sum, each) => sum + each.at(day), 0))));
  const bar = (day) => {
    const present = series.filter((each) => each.at(day));
    const words = [day, ...present.map((each) => `${each.name}: ${figure(each.at(day))}`), hasGap(day) && "has a gap"];
    return make("span", { className: hasGap(day) ? "gap" : "", title: words.filter(Boolean).join("\n") },
      present.map((each) => make("b", { style: { height: `${(100 * each.at(day)) / top}%`, backgroundColor: each.colour } })));
  };
  const dates = [...new Set([days[0], days[days.length >> 1], days.at(-1)])];
  return make("figure", { className: "plot" },
    make("figcaption", {}, make("strong", {}, title),
      make("span", { className: "legend" }, series.map((each) => make("span", {}, swatch(each.colour), each.name)))),
    make("div", { className: "axis", ariaHidden: true }, [top, top / 2, 0].map((value) => make("span", {}, figure(value)))),
    make("div", { className: "columns", role: "img", ariaLabel: `${title}; the table below has the sums` }, days.map(bar)),
    make("div", { className: "dates", ariaHidden: true }, dates.map((day) => make("span", {}, day))));
}

function plots(report, totals, nameOf) {
  const end = Date.parse(report.to);
  const count = Math.min((end - Date.parse(report.from)) / DAY_MS + 1, MAX_DAYS);
  const days = Array.from({ length: count }, (_, index) => dayOf(end - (count - 1 - index) * DAY_MS));
  const hasGap = (day) => report.gaps.some(({ start, end }) => start.slice(0, 10) <= day && day <= end.slice(0, 10));
  const largest = totals.slice(0, MAX_SERIES).map(([name]) => name);
  const byName = sums(report.rows, (each) => `${each.key.day} ${largest.indexOf(nameOf(each))}`);
  const series = largest.map((name, number) => ({
    name,
    colour: (report.by[1] === "queue" && colours.get(name)) || colour(number + (report.by[1] === "queue" ? colours.size : 0)),
    at: (day) => byName.get(`${day} ${number}`)?.gpuHours ?? 0,
  }));
  if (totals.length > MAX_SERIES) {
    series.push({ name: "others", colour: "var(--neutral)", at: (day) => byName.get(`${day} -1`)?.gpuHours ?? 0 });
  }
  const byDay = sums(report.rows, (each) => each.key.day);
  const kind = (name, key, own) => ({ name, colour: own, at: (day) => byDay.get(day)?.[key] ?? 0 });
  return [
    plot(`GPU-hours a day, by ${report.by[1]}`, days, series, hasGap),
    plot("Guaranteed and borrowed", days, [kind("guaranteed", "guaranteed", "var(--accent)"), kind("borrowed", "borrowed", "var(--warn)")], hasGap),
    plot("Lost to evictions", days, [kind("GPU-hours", "lost", "var(--bad)")], hasGap),
  ];
}

function notes({ since, until, gaps, trouble }) {
  return [
    line(`Counted from ${moment(since)} until ${moment(until)}. Days are in UTC.`),
    gaps.slice(-5).map(({ start, end }) =>
      line(warning(`Gap: Berth did not watch from ${moment(start)} to ${moment(end)}, so pods that were deleted then are missing.`))),
    gaps.length > 5 && line(warning(`There are ${gaps.length - 5} earlier gaps. Their days are hatched.`)),
    trouble && line(warning(`These figures are not stored: ${trouble}.`)),
  ];
}

export function drawUsage(report, values) {
  const nameOf = (each) => each.key[report.by[1]] || "(none)";
  const totals = [...sums(report.rows, nameOf)].sort((one, other) => other[1].gpuHours - one[1].gpuHours);
  const found = totals.filter(([name]) => name.toLowerCase().includes((values.search ?? "").trim().toLowerCase()));
  const shown = found.slice(offsetIn(values, "rows")).slice(0, PER_PAGE);
  const tableRow = ([name, sum]) => row("usage-rows", name, ...FIGURES.map((key) => figure(sum[key])));
  byId("usage-from").value ||= report.from;
  byId("usage-to").value ||= report.to;
  drawPager("usage", "rows", PER_PAGE, found.length);
  draw("usage-plots", [report.from, report.to, report.rows, report.gaps], () => plots(report, totals, nameOf));
  draw("usage-notes", [report.until, report.gaps, report.trouble], () => notes(report));
  draw("usage-rows", [shown, report.total, report.hint, closedHash()], () =>
    (totals.length ? [...shown, ["Total", report.total]].map(tableRow) : noRows(report.hint ?? "No GPU was allocated in these days.")));
}
