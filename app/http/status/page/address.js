// The address holds all that the page shows: `#jobs?state=waiting&explain=team-a/Job/train`.

import { byId, figure, make } from "./dom.js";

export function address() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view: view || "overview", values: Object.fromEntries(new URLSearchParams(query)) };
}

export function hashOf(view, values = {}) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return `#${view}${query.size ? `?${query.toString().replaceAll("%2F", "/")}` : ""}`;
}

/** The present address with some values changed. */
export function hashWith(changes) {
  const { view, values } = address();
  return hashOf(view, { ...values, ...changes });
}

/** The address without the answer or the node that is open over the view. */
export const closedHash = () => hashWith({ explain: "", node: "" });

export const link = (text, href, properties = {}) => make("a", { href, ...properties }, text);
export const explainLink = (key, text = key) => link(text, hashWith({ explain: key, node: "" }));
export const nodeLink = (name) => link(name, hashWith({ node: name, explain: "" }));
export const jobKey = (job) => `${job.namespace}/${job.kind}/${job.name}`;

export const offsetIn = (values, key) => Math.max(Number.parseInt(values[key], 10) || 0, 0);

/** Show which rows these are, and link to the pages before and after. */
export function drawPager(name, key, size, matching) {
  const offset = offsetIn(address().values, key);
  if (offset && offset >= matching) location.replace(hashWith({ [key]: "" }));
  const last = Math.min(offset + size, matching);
  byId(`${name}-count`).textContent = matching > size
    ? `${figure(offset + 1)} to ${figure(last)} of ${figure(matching)}` : figure(matching);
  const pager = byId(`${name}-pager`);
  pager.hidden = matching <= size;
  const targets = [0, Math.max(offset - size, 0), last, Math.floor((matching - 1) / size) * size];
  [...pager.children].forEach((each, index) => {
    const isHere = index < 2 ? !offset : last >= matching;
    each.href = hashWith({ explain: "", node: "", [key]: isHere ? offset : targets[index] });
    each.ariaDisabled = isHere;
  });
}
