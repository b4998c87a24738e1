// The table of jobs.

import { closedHash, drawPager, explainLink, hashWith, jobKey, link, offsetIn } from "./address.js";
import { draw, faint, figure, make, noRows, row, span, warning } from "./dom.js";
import { ask } from "./server.js";

const PER_PAGE = 50;

export function askJobs({ search, state, queue, user, namespace, selector, ...values }) {
  const kind = state === "idle" ? { idle: true } : { state };
  return ask("jobs", { search, queue, user, namespace, selector, ...kind, offset: offsetIn(values, "jobs"), limit: PER_PAGE });
}

function jobRow(job, at) {
  const filter = (key) => (job[key] ? link(job[key], hashWith({ [key]: job[key], jobs: "", explain: "" })) : "–");
  const notes = [
    job.idle && warning(`${figure(job.idle.gpus)} of its GPUs idle${at ? ` for ${span(job.idle.since, at)}` : ""}`),
    job.running > 0 && job.waiting > 0 && `${job.waiting} of its pods waiting`,
    job.answer,
    job.start && faint(job.start.text),
    job.state === "running" && faint(`on ${job.nodes.slice(0, 4).join(", ")}${job.nodes.length > 4 ? ", …" : ""}`),
  ];
  return row("job-rows", job.state === "deleted" ? jobKey(job) : explainLink(jobKey(job)), filter("queue"), filter("user"), figure(job.gpus),
    make("span", { className: `state ${job.state}` }, job.state), job.since && at ? span(job.since, at) : "–",
    notes.filter(Boolean).map((note) => make("div", {}, note)));
}

export function drawJobs({ jobs, matching, at }) {
  drawPager("job", "jobs", PER_PAGE, matching);
  const ages = jobs.map((job) => [job.since, job.idle?.since].map((since) => since && at && span(since, at)));
  draw("job-rows", [jobs, ages, closedHash()], () => (jobs.length ? jobs.map((job) => jobRow(job, at)) : noRows("No job matches.")));
}
