// The answer about one pod or job, and finding the one that was typed.

import { explainLink, hashOf, hashWith, jobKey } from "./address.js";
import { faint, figure, line, make, moment, part, warning } from "./dom.js";
import { waiterFacts } from "./overview.js";
import { ask } from "./server.js";

/** `key` is `namespace/name` or `namespace/kind/name`. */
export function askAnswer(key) {
  const [name, ...before] = key.split("/").reverse();
  const [namespace = "default", kind] = before.reverse();
  return ask(`explain/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`, { kind, limit: 1 });
}

/** Return the address for what was typed. What stands before a name is its kind or its namespace. */
export async function addressFor(typed) {
  const parts = typed.split("/").map((each) => each.trim()).filter(Boolean);
  const open = (key) => hashWith({ explain: key, node: "" });
  if (parts.length > 2) return open(parts.join("/"));
  const [name, before = ""] = parts.toReversed();
  const { jobs } = await ask("jobs", { name, limit: 50 }).catch(() => ({ jobs: [] }));
  const said = before.toLowerCase();
  if (jobs.some((job) => job.namespace === before)) return open(parts.join("/"));
  const isOfKind = (job) => (job.name === name ? job.kind.toLowerCase() : "pod").startsWith(said.replace(/s?(\..*)?$/, ""));
  const found = jobs.filter(isOfKind);
  if (found.length > 1) return hashOf("jobs", { search: name });
  if (!found.length) return open(parts.join("/"));
  return open(found[0].name === name ? jobKey(found[0]) : `${found[0].namespace}/${name}`);
}

function placeLines(place) {
  if (!place) return [];
  const queues = place.queuesAhead.length ? `; Queues that go first: ${place.queuesAhead.slice(0, 8).join(", ")}` : "";
  return [
    line(`${place.position} of ${place.length} ${place.queue ? `in Queue ${place.queue}` : "with no Queue"}${queues}`),
    ...place.ahead.map((each) => line(faint("ahead: "), explainLink(each.pod, each.name), waiterFacts(each))),
  ];
}

export function answerDetails(found) {
  return [
    make("p", { className: "answer" }, found.answer),
    found.notes.map((note) => line(warning(note))),
    part("When", found.start ? [line(found.start.text)] : []),
    part("What would start it", found.remedies.map((each, number) => line(number > 0 && faint("or "), each.text))),
    part("Place in line", placeLines(found.line)),
    part("Nodes lost to each rule", found.funnel.map((each) =>
      line(`−${figure(each.lost)} ${each.message} `, faint(`${figure(each.left)} left`)))),
    part("Pods that would be evicted", found.victims.map((each) => line(explainLink(each.pod), faint(` ${each.message}`)))),
    part("Evicted earlier", found.evictions.map((each) => line(each.pod, faint(` at ${moment(each.at)}: ${each.message}`)))),
    part("kube-scheduler says", found.schedulerSays ? [line(found.schedulerSays)] : []),
  ];
}
