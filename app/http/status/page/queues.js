// The table of Queues, and each Queue's colour.

import { closedHash, drawPager, hashOf, link, offsetIn } from "./address.js";
import { GPU, colour, counted, draw, figure, make, moment, noRows, row, swatch, warning } from "./dom.js";

const PER_PAGE = 50;

export const colours = new Map();

const gpusOf = (queue, key) => Number(queue[key][GPU] ?? 0);
const borrowed = (queue) => Math.max(gpusOf(queue, "allocated") - gpusOf(queue, "quota"), 0) || 0;
const SORTS = {
  used: (queue) => gpusOf(queue, "allocated"),
  borrowed,
  waiting: (queue) => queue.waiting,
};

export function paintQueues({ queues }) {
  const parents = new Set(queues.map((queue) => queue.parent));
  colours.clear();
  queues.filter((queue) => !parents.has(queue.name)).forEach((queue, number) => colours.set(queue.name, colour(number)));
}

function budgetNote({ gpuHours, usedGpuHours, period, spent, renewsAt, runsOutAt }) {
  const used = `${figure(usedGpuHours)} of ${counted(gpuHours, "GPU-hour")} used this ${period}`;
  if (spent) return warning(`${used}; new jobs wait until ${moment(renewsAt)}`);
  return runsOutAt ? warning(`${used}; at this rate they last until ${moment(runsOutAt)}`) : used;
}

/** Each bar has its own scale, so that a small Queue's is as easy to read as a large one's. */
function bar(queue) {
  const [used, quota, share] = ["allocated", "quota", "fairShare"].map((key) => gpusOf(queue, key) || 0);
  const at = (value) => `${(100 * value) / (Math.max(used, quota, share) || 1)}%`;
  const backgroundColor = colours.get(queue.name) ?? "var(--neutral)";
  return make("div", { className: "bar", ariaHidden: true },
    make("span", { style: { width: at(used - borrowed(queue)), backgroundColor } }),
    make("span", { className: "held", style: { width: at(borrowed(queue)), backgroundColor } }),
    quota > 0 && make("span", { className: "mark", title: "quota", style: { left: at(quota) } }),
    share > 0 && make("span", { className: "mark share", title: "fair share", style: { left: at(share) } }));
}

function queueRow(queue, isTree) {
  const name = make("div", { style: { paddingLeft: `${isTree ? Math.min(queue.depth, 8) * 14 : 0}px` } },
    colours.has(queue.name) && swatch(colours.get(queue.name)),
    link(queue.name, hashOf("jobs", { queue: queue.name })),
    queue.trouble && make("div", { className: "warning" }, queue.trouble),
    queue.budget && make("div", { className: "faint" }, budgetNote(queue.budget)));
  const amount = (key, absent) => (Number.isNaN(gpusOf(queue, key)) ? queue[key][GPU] : GPU in queue[key] ? figure(gpusOf(queue, key)) : absent);
  return row("queue-rows", name, bar(queue),
    link(amount("allocated", "0"), hashOf("nodes", { queue: queue.name }), { title: "The nodes that it uses" }),
    amount("quota", "0"), borrowed(queue) ? warning(`+${figure(borrowed(queue))}`) : "–",
    amount("fairShare", "0"), amount("limit", "none"), figure(queue.waiting));
}

export function drawQueues({ queues }, values) {
  const search = (values.name ?? "").trim().toLowerCase();
  const size = Object.hasOwn(SORTS, values.sort ?? "") && SORTS[values.sort];
  const found = queues.filter((queue) => queue.name.includes(search));
  if (size) found.sort((one, other) => size(other) - size(one));
  const shown = found.slice(offsetIn(values, "queues")).slice(0, PER_PAGE);
  drawPager("queue", "queues", PER_PAGE, found.length);
  draw("queue-rows", [shown, closedHash()], () => shown.length
    ? shown.map((queue) => queueRow(queue, !size && !search))
    : noRows(queues.length ? "No Queue matches." : "There are no Queues."));
}
