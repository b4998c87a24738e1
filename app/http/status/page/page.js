// Shows the view that the address names, keeps it current, and says when it is not.

import { address, closedHash, hashWith } from "./address.js";
import { addressFor, answerDetails, askAnswer } from "./answer.js";
import { byId, draw, line, moment, span, warning } from "./dom.js";
import { askJobs, drawJobs } from "./jobs.js";
import { askNode, askNodes, drawNodes, nodeDetails } from "./nodes.js";
import { drawDecisions, drawGpus, drawIdle, drawWaiting } from "./overview.js";
import { drawQueues, paintQueues } from "./queues.js";
import { drawReservations } from "./reservations.js";
import { Refusal, ask } from "./server.js";
import { askUsage, drawUsage } from "./usage.js";

const REFRESH_MS = 4000;
const STALE_MS = 10_000;
const TYPING_MS = 200;

/** By section: how it is drawn, and what it asks for if `/status` does not have it. */
const SECTIONS = {
  gpus: [drawGpus],
  queues: [drawQueues],
  waiting: [drawWaiting],
  idle: [drawIdle],
  jobs: [drawJobs, askJobs],
  nodes: [drawNodes, askNodes],
  usage: [drawUsage, askUsage],
  reservations: [drawReservations],
  decisions: [drawDecisions],
};
const VIEWS = {
  overview: ["gpus", "queues", "waiting", "idle", "nodes", "decisions"],
  jobs: ["jobs"],
  queues: ["queues"],
  nodes: ["gpus", "nodes"],
  usage: ["usage"],
  reservations: ["reservations"],
};

const dialog = byId("details");
const shown = { status: null, askedAt: 0, error: "", refusal: "" };
let turn = 0;
let timer;

const viewName = () => (Object.hasOwn(VIEWS, address().view) ? address().view : "overview");

function drawFreshness() {
  const { status, askedAt, error, refusal } = shown;
  const isStale = Boolean(error) || Date.now() - askedAt > STALE_MS;
  const age = status ? `; this is ${span(askedAt, Date.now())} old` : "";
  const asOf = status?.at ? `, as of ${moment(status.at)}` : "";
  const words = isStale ? `Not current${age}` : `${status?.live ? "Live" : "A snapshot"}${asOf}`;
  if (status || isStale) byId("moment").textContent = status?.trouble && !isStale ? `Not current${asOf}` : words;
  const trouble = isStale ? `Berth does not answer, so this may be out of date${error && `: ${error}`}`
    : refusal || (status?.trouble && `Berth's view may be out of date: ${status.trouble}`);
  if (byId("trouble").textContent !== (trouble || "")) Object.assign(byId("trouble"), { hidden: !trouble, textContent: trouble || "" });
  Object.assign(byId("details-age"), { hidden: !isStale, textContent: `${words}: Berth does not answer.` });
  document.body.classList.toggle("stale", isStale);
}

function showDetails(title, data, children) {
  byId("details-title").textContent = title;
  draw("details-body", [title, data], children);
}

async function loadDetails({ explain, node }, status, isCurrent) {
  try {
    if (explain) {
      const found = await askAnswer(explain);
      if (isCurrent()) showDetails(`${found.subject}: ${found.state}`, found, () => answerDetails(found));
    } else if (node) {
      const found = await askNode(node);
      if (isCurrent()) showDetails(`Node ${node}`, [found, status.at], () => nodeDetails(found, status.at));
    }
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (isCurrent()) showDetails(explain || node, error.message, () => [line(warning(error.message))]);
  }
}

async function load(isCurrent) {
  const { values } = address();
  const sections = VIEWS[viewName()];
  const status = await ask("status", { limit: sections.includes("waiting") ? 20 : 0 });
  const refusals = [];
  paintQueues(status);
  await Promise.all([loadDetails(values, status, isCurrent), ...sections.map(async (name) => {
    const [drawIt, askFor] = SECTIONS[name];
    try {
      const data = askFor ? await askFor(values, status) : status;
      if (isCurrent()) drawIt(data, values);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      refusals.push(error.message);
    }
    if (isCurrent()) byId(name).ariaBusy = refusals.length > 0;
  })]);
  return { status, refusal: refusals.join("; "), error: "" };
}

async function refresh() {
  clearTimeout(timer);
  const own = ++turn;
  const isCurrent = () => own === turn;
  if (!document.hidden) {
    const result = await load(isCurrent).then((each) => ({ ...each, askedAt: Date.now() }), (error) => ({ error: error.message }));
    if (!isCurrent()) return;
    Object.assign(shown, result);
    drawFreshness();
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

/** Make the page agree with its address, which a link, Back or a filter has changed. */
function follow(event) {
  const { values } = address();
  const view = viewName();
  const opened = values.explain || values.node;
  const wasClosed = closedHash() === follow.closed;
  follow.closed = closedHash();
  document.body.dataset.view = view;
  document.title = `${opened || view[0].toUpperCase() + view.slice(1)} · Berth`;
  for (const name of Object.keys(SECTIONS)) {
    byId(name).hidden = !VIEWS[view].includes(name);
    if (!wasClosed) byId(name).ariaBusy = true;
  }
  for (const each of document.querySelectorAll("nav a")) each.ariaCurrent = each.hash === `#${view}` ? "page" : null;
  for (const field of document.querySelectorAll(".filters [name]")) {
    if (event || field !== document.activeElement) field.value = values[field.name] ?? field.options?.[0].value ?? "";
  }
  if (opened) showDetails(opened, null, () => [line("Loading…")]);
  if (opened && !dialog.open) dialog.showModal();
  if (!opened) dialog.close();
  refresh();
}

/** Put a form's fields in the address. Further letters of a search add nothing to the history. */
function filter(form, field) {
  const values = [...form.querySelectorAll("[name]")].map((each) =>
    [each.name, each.options && !each.selectedIndex ? "" : each.value]);
  const hash = hashWith({ ...Object.fromEntries(values), [form.dataset.offset]: "" });
  const isSameSearch = field.type === "search" && address().values[field.name];
  if (hash === location.hash) return;
  history[isSameSearch ? "replaceState" : "pushState"](null, "", hash);
  follow();
}

let typing;
for (const form of document.querySelectorAll(".filters")) {
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(filter, target.options ? 0 : TYPING_MS, form, target);
  };
}
for (const pager of document.querySelectorAll(".pager")) {
  pager.append(...["First", "Previous", "Next", "Last"].map((text) => Object.assign(document.createElement("a"), { text })));
}
byId("ask").onsubmit = async (event) => {
  event.preventDefault();
  location.hash = await addressFor(byId("ask-name").value);
};
dialog.onclose = () => {
  const { explain, node } = address().values;
  if (!dialog.open && (explain || node)) location.hash = closedHash();
};
addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", () => {
  drawFreshness();
  refresh();
});
shown.askedAt = Date.now();
setInterval(drawFreshness, 1000);
follow();
