// The parts of the overview that `/status` gives: GPUs, waiting and idle jobs, and decisions.

import { closedHash, explainLink, hashOf, jobKey, link, nodeLink } from "./address.js";
import { byId, counted, draw, faint, figure, make, span } from "./dom.js";

const PARTS = ["allocated", "held", "free", "stranded", "unavailable"];

export function drawGpus({ gpus, idleGpus, unhealthyGpus, nodesWithoutReading }) {
  const figures = [[gpus.total, `GPUs on ${counted(gpus.nodes, "node")}`], ...PARTS.map((each) => [gpus[each], each])];
  if (idleGpus) figures.push([idleGpus, link("allocated and idle", hashOf("jobs", { state: "idle" }))]);
  draw("figures", [gpus, idleGpus], () => figures.map(([value, title]) =>
    make("div", {}, make("dt", {}, title), make("dd", {}, figure(value)))));
  draw("whole", gpus, () => PARTS.map((each) => make("span", { className: each, style: { flexGrow: gpus[each] } })));

  const gpu = ({ index, uuid }) => `${index === null ? "a GPU" : `GPU ${index}`}${uuid ? ` (${uuid})` : ""}`;
  const unread = `${nodesWithoutReading.slice(0, 8).join(", ")}${nodesWithoutReading.length > 8 ? ", …" : ""}`;
  draw("health-rows", [unhealthyGpus, nodesWithoutReading, closedHash()], () => [
    unread && make("li", {}, `GPU health has no reading of ${counted(nodesWithoutReading.length, "node")}: ${unread}`),
    unhealthyGpus.map((each) => make("li", {}, `${gpu(each)} of node `, nodeLink(each.node), ` is unhealthy: ${each.cause}`)),
  ]);
}

export function waiterFacts(waiter, now) {
  const facts = [
    waiter.gang && `gang of ${waiter.size}`,
    waiter.pods < waiter.size && `${counted(waiter.pods, "pod")} waiting`,
    counted(waiter.gpus, "GPU"),
    waiter.queue,
    waiter.since && now && `for ${span(waiter.since, now)}`,
  ];
  return faint(` ${facts.filter(Boolean).join(" · ")}`);
}

export function drawWaiting({ waiting, waitingJobs, waitingPods, at }) {
  const part = waiting.length < waitingJobs ? `; the first ${waiting.length} are shown` : "";
  byId("waiting-count").textContent = `${counted(waitingJobs, "job")}, ${counted(waitingPods, "pod")}${part}`;
  const ages = waiting.map((each) => each.since && at && span(each.since, at));
  draw("waiting-rows", [waiting, ages, closedHash()], () => waiting.length
    ? waiting.map((each) => make("li", {},
      explainLink(each.pod, each.name), waiterFacts(each, at), make("div", {}, each.answer),
      each.start && make("div", { className: "faint" }, each.start.text)))
    : [make("li", { className: "faint" }, "Nothing is waiting.")]);
}

export function drawIdle({ idle, idleJobs, at }) {
  byId("idle").classList.toggle("empty", !idleJobs);
  byId("idle-count").textContent = counted(idleJobs, "job");
  const facts = (job) => [job.user, job.queue, `${figure(job.idle.gpus)} of ${counted(job.gpus, "GPU")}`,
    at && `for ${span(job.idle.since, at)}`].filter(Boolean).join(" · ");
  draw("idle-rows", [idle.map(jobKey), idle.map(facts), closedHash()], () =>
    idle.map((job) => make("li", {}, explainLink(jobKey(job)), faint(` ${facts(job)}`))));
}

export function drawDecisions({ decisions }) {
  const places = (each) => ["bound", "would bind"].includes(each.deed);
  const where = (each) => each.node && ` ${places(each) ? "to" : "from"} ${each.node}`;
  const item = (each) => make("li", {},
    faint(new Date(each.at).toLocaleTimeString("en-GB")),
    make("span", { className: places(each) ? "" : "warning" }, each.deed),
    make("span", {}, explainLink(each.pod), where(each), each.message && faint(`: ${each.message}`)));
  draw("decision-rows", [decisions, closedHash()], () => decisions.length
    ? decisions.map(item) : [make("li", { className: "faint none" }, "Berth has bound and evicted nothing yet.")]);
}
