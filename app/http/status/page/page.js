// Whatever comes from the cluster reaches the document as a text node, never as markup.

const GPU = "nvidia.com/gpu";
const REFRESH_MS = 5000;
const NODES_PER_PAGE = 120;
const PALETTE = [
  "#2f7ed8", "#e8832a", "#2ca089", "#c654a8", "#8a6bd9", "#b5a11c", "#d9534f", "#3fb0d6",
  "#6aa33a", "#a9744f",
];

const view = { queue: "", offset: 0, colours: new Map(), asked: 0, shown: new Map() };
const byId = (id) => document.getElementById(id);
const figure = (value) => Number(value ?? 0).toLocaleString("en", { maximumFractionDigits: 2 });
const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

function make(tag, { style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const faint = (text) => make("span", { className: "faint" }, text);
const link = (text, onclick) => make("button", { className: "link", type: "button", onclick }, text);
const podLink = (pod, text = pod) => link(text, () => explain(pod));

/** Redraw only what has changed, so that a refresh keeps the focus and the selection. */
function draw(id, data, children) {
  const text = JSON.stringify(data);
  if (view.shown.get(id) !== text) byId(id).replaceChildren(...children());
  view.shown.set(id, text);
}

async function ask(path, query = {}) {
  const reply = await fetch(`../${path}?${new URLSearchParams(query)}`, { cache: "no-store" });
  const body = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(body.Error ?? body.message ?? `HTTP ${reply.status}`);
  return body;
}

function span(since, now) {
  const seconds = Math.max((new Date(now) - new Date(since)) / 1000, 0);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([n]) => seconds >= 2 * n) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function paintQueues(queues) {
  const parents = new Set(queues.map((queue) => queue.parent));
  const leaves = queues.filter((queue) => !parents.has(queue.name));
  const colour = (number) => PALETTE[number] ?? `hsl(${(number * 137.5) % 360} 55% 52%)`;
  view.colours = new Map(leaves.map((queue, number) => [queue.name, colour(number)]));
}

function drawGpus({ gpus }) {
  const parts = ["allocated", "held", "free", "stranded", "unavailable"];
  const rows = [["total", `GPUs on ${counted(gpus.nodes, "node")}`], ...parts.map((p) => [p, p])];
  draw("figures", gpus, () => rows.map(([key, title]) =>
    make("div", {}, make("dt", {}, title), make("dd", {}, figure(gpus[key])))));
  draw("whole", gpus, () => parts.map((part) =>
    make("span", { className: part, style: { flexGrow: gpus[part] } })));
}

function drawHealth({ unhealthyGpus, nodesWithoutReading }) {
  const gpu = ({ index, uuid }) => `${index === null ? "a GPU" : `GPU ${index}`}${uuid ? ` (${uuid})` : ""}`;
  const lines = unhealthyGpus.map((each) => `${gpu(each)} of node ${each.node} is unhealthy: ${each.cause}`);
  if (nodesWithoutReading.length) {
    const names = `${nodesWithoutReading.slice(0, 8).join(", ")}${nodesWithoutReading.length > 8 ? ", …" : ""}`;
    lines.unshift(`GPU health has no reading of ${counted(nodesWithoutReading.length, "node")}: ${names}`);
  }
  draw("health-rows", lines, () => lines.map((text) => make("li", {}, text)));
}

function queueRow(queue, scale) {
  const [used, quota, share, limit] = ["allocated", "quota", "fairShare", "limit"].map((key) => queue[key][GPU]);
  const at = (value) => `${Math.min((100 * value) / scale, 100)}%`;
  const backgroundColor = view.colours.get(queue.name) ?? "var(--neutral)";
  const name = make("td", { style: { paddingLeft: `${Math.min(queue.depth, 8) * 14}px` } },
    view.colours.has(queue.name) && make("i", { className: "swatch", style: { backgroundColor } }),
    link(queue.name, () => filterByQueue(queue.name)),
    queue.trouble && make("div", { className: "warning" }, queue.trouble));
  const bar = make("div", { className: "bar" },
    make("span", { style: { width: at(used), backgroundColor } }),
    Number(quota) > 0 && make("span", { className: "mark", title: "quota", style: { left: at(quota) } }),
    Number(share) > 0 && make("span", { className: "mark share", title: "fair share", style: { left: at(share) } }));
  const cells = [used, quota ?? "0", share, limit ?? "none", queue.waiting];
  return make("tr", {}, name, make("td", {}, bar), cells.map((each) => make("td", {}, String(each))));
}

function drawQueues({ queues, gpus }) {
  const none = make("tr", {}, make("td", { colSpan: 7, className: "faint" }, "There are no Queues."));
  draw("queue-rows", [queues, gpus.total], () =>
    queues.length ? queues.map((queue) => queueRow(queue, gpus.total || 1)) : [none]);
}

function waiterFacts(waiter, now) {
  const facts = [
    waiter.gang && `gang of ${waiter.pods}`,
    counted(waiter.gpus, "GPU"),
    waiter.queue,
    waiter.since && now && `for ${span(waiter.since, now)}`,
  ];
  return faint(` ${facts.filter(Boolean).join(" · ")}`);
}

function drawWaiting({ waiting, waitingJobs, waitingPods, at }) {
  const part = waiting.length < waitingJobs ? `; the first ${waiting.length} are shown` : "";
  byId("waiting-count").textContent = `${counted(waitingJobs, "job")}, ${counted(waitingPods, "pod")}${part}`;
  const ages = waiting.map((each) => each.since && span(each.since, at));
  draw("waiting-rows", [waiting, ages], () => waiting.length
    ? waiting.map((each) => make("li", {},
      podLink(each.pod, each.name), waiterFacts(each, at), make("div", {}, each.answer),
      each.start && make("div", { className: "faint" }, each.start.text)))
    : [make("li", { className: "faint" }, "Nothing is waiting.")]);
}

function drawDecisions({ decisions }) {
  const places = (each) => ["bound", "would bind"].includes(each.deed);
  const where = (each) => each.node && ` ${places(each) ? "to" : "from"} ${each.node}`;
  const row = (each) => make("li", {},
    faint(new Date(each.at).toLocaleTimeString("en-GB")),
    make("span", { className: places(each) ? "" : "warning" }, each.deed),
    make("span", {}, podLink(each.pod), where(each),
      each.message && faint(`: ${each.message}`)));
  draw("decision-rows", decisions, () => decisions.length
    ? decisions.map(row) : [faint("Berth has bound and evicted nothing since it started.")]);
}

function tenantWords(tenant) {
  const part = tenant.portion < 1 ? `${figure(tenant.portion)} of it` : "";
  return [tenant.queue, part, tenant.held && "held"].filter(Boolean).join(", ");
}

/** A node that has unavailable GPUs gives nobody a whole one. */
const isUnavailable = (node, card) => !card.tenants.length && (node.unavailable >= 1 || Boolean(card.trouble));
const idleWord = (node, card) => (isUnavailable(node, card) ? "unavailable" : "free");

function cardOf(node, card, index, stranded) {
  const who = card.tenants.map((each) => `${each.pod} ${tenantWords(each)}`).join("\n") || idleWord(node, card);
  const title = `GPU ${index}: ${card.trouble ?? who}`;
  const state = isUnavailable(node, card) ? "unavailable" : stranded && "stranded";
  const className = ["card", state, card.trouble && "faulty"].filter(Boolean).join(" ");
  return make("i", { className, title }, card.tenants.map((each) => make("b", {
    className: `no-queue${each.held ? " held" : ""}`,
    style: { height: `${each.portion * 100}%`, backgroundColor: view.colours.get(each.queue) ?? "" },
  })));
}

/** Stranded GPUs are a number for the node, so the last of its idle cards stand for them. */
function strandedCards(node) {
  const idle = (card) => 1 - card.tenants.reduce((sum, each) => sum + each.portion, 0);
  const order = node.cards.map((card, index) => [idle(card), index]).filter(([room]) => room > 0.001);
  const found = new Set();
  let left = node.stranded;
  for (const [room, index] of order.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if ((left -= room) > -0.01) found.add(index);
  }
  return found;
}

function nodeTile(node) {
  const stranded = strandedCards(node);
  const cards = node.cards.map((card, index) => cardOf(node, card, index, stranded.has(index)));
  const groups = cards.map((card, index) => {
    const group = node.links?.find((each) => each.includes(index));
    if (!group) return card;
    return group[0] === index && make("i", { className: "linked" }, group.map((each) => cards[each]));
  });
  const devices = node.devices.reduce((sum, each) => sum + each.number, 0);
  return make("button", { className: `node${node.trouble ? " troubled" : ""}`, onclick: () => showNode(node) },
    make("span", {}, make("strong", {}, node.name), faint(` ${figure(node.free)} of ${figure(node.gpus)} free`)),
    make("small", {}, node.model ?? "unknown model", !node.links && node.cards.length > 1 && ", links unknown"),
    make("span", { className: "cards" }, groups),
    devices > 0 && make("small", {}, `${counted(devices, "slice or claimed GPU")} in use`),
    node.trouble && make("small", { className: "warning" }, node.trouble));
}

async function loadNodes() {
  const turn = ++view.asked;
  const { matching, nodes } = await ask("status/nodes", {
    search: byId("search").value, show: byId("show").value, queue: view.queue,
    offset: view.offset, limit: NODES_PER_PAGE,
  });
  if (turn !== view.asked) return;
  if (view.offset && !nodes.length) return turnTo(0);
  const last = view.offset + nodes.length;
  byId("node-count").textContent = matching > NODES_PER_PAGE
    ? `${figure(view.offset + 1)} to ${figure(last)} of ${figure(matching)}` : figure(matching);
  byId("pager").hidden = matching <= NODES_PER_PAGE;
  byId("previous").disabled = !view.offset;
  byId("next").disabled = last >= matching;
  draw("node-grid", [nodes, [...view.colours]], () => nodes.length ? nodes.map(nodeTile) : [faint("No node matches.")]);
}

function turnTo(offset) {
  view.offset = offset;
  loadNodes().catch(complain);
}

function filterByQueue(name) {
  view.queue = name;
  Object.assign(byId("queue-filter"), { hidden: !name, textContent: `Queue ${name} ×` });
  turnTo(0);
}

function showDetails(title, ...children) {
  byId("details-title").textContent = title;
  byId("details-body").replaceChildren(...children.flat().filter(Boolean));
  if (!byId("details").open) byId("details").showModal();
}

const line = (...children) => make("p", {}, ...children);
const part = (title, lines) => (lines.length ? [make("h3", {}, title), ...lines] : []);

function showNode(node) {
  const tenant = (each) => [podLink(each.pod), faint(` ${tenantWords(each)} `)];
  showDetails(`Node ${node.name}`,
    line(`${node.model ?? "Unknown model"}: ${figure(node.free)} of ${counted(node.gpus, "GPU")} free, ${figure(node.stranded)} stranded`),
    node.trouble && make("p", { className: "warning" }, node.trouble),
    part("GPUs", node.cards.map((card, index) => line(faint(`${index}: `),
      card.tenants.length ? card.tenants.flatMap(tenant) : idleWord(node, card), card.trouble && ` (${card.trouble})`))),
    part("Slices and claimed GPUs", node.devices.map((each) => line(`${each.number} ${each.resource}: `, tenant(each)))),
    part("NVLink groups", (node.links ?? []).map((group) => line(group.join(", ")))),
    part("Labels", Object.entries(node.labels).map(([key, value]) => line(`${key}=${value}`))));
}

function placeLines(place) {
  if (!place) return [];
  const queues = place.queuesAhead.length ? `; Queues that go first: ${place.queuesAhead.slice(0, 8).join(", ")}` : "";
  return [
    line(`${place.position} of ${place.length} ${place.queue ? `in Queue ${place.queue}` : "with no Queue"}${queues}`),
    ...place.ahead.map((each) => line(faint("ahead: "), podLink(each.pod, each.name), waiterFacts(each))),
  ];
}

async function explain(key) {
  const [name, namespace = "default"] = key.trim().split("/").reverse();
  try {
    const found = await ask(`explain/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`, { limit: 1 });
    showDetails(`${found.subject}: ${found.state}`,
      make("p", { className: "answer" }, found.answer),
      found.notes.map((note) => make("p", { className: "warning" }, note)),
      part("When", found.start ? [line(found.start.text)] : []),
      part("To start it", found.remedies.map((each, number) => line(number > 0 && faint("or "), each.text))),
      part("Place in line", placeLines(found.line)),
      part("Nodes lost to each rule", found.funnel.map((each) =>
        line(`−${figure(each.lost)} ${each.message} `, faint(`${figure(each.left)} left`)))),
      part("Pods that would be evicted", found.victims.map((each) => line(podLink(each.pod), faint(` ${each.message}`)))),
      part("Evictions", found.evictions.map((each) => line(each.pod, faint(` ${each.message}`)))),
      part("kube-scheduler says", found.schedulerSays ? [line(found.schedulerSays)] : []));
  } catch (error) {
    showDetails(key, make("p", { className: "warning" }, error.message));
  }
}

function complain(trouble) {
  const text = trouble instanceof Error ? `Berth does not answer, so this may be out of date: ${trouble.message}` : trouble;
  Object.assign(byId("trouble"), { hidden: !text, textContent: text ?? "" });
}

async function refresh() {
  try {
    if (!document.hidden) {
      const status = await ask("status");
      paintQueues(status.queues);
      const moment = new Date(status.at).toLocaleString("en-GB");
      byId("moment").textContent = `${status.live ? "Live" : "A snapshot"}, as of ${moment}`;
      for (const each of [drawGpus, drawHealth, drawQueues, drawWaiting, drawDecisions]) each(status);
      await loadNodes();
      complain(status.trouble && `Berth's view may be out of date: ${status.trouble}`);
    }
  } catch (error) {
    complain(error);
  }
  setTimeout(refresh, document.hidden ? 500 : REFRESH_MS);
}

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(turnTo, 200, 0);
};
byId("show").onchange = () => turnTo(0);
byId("previous").onclick = () => turnTo(Math.max(view.offset - NODES_PER_PAGE, 0));
byId("next").onclick = () => turnTo(view.offset + NODES_PER_PAGE);
byId("queue-filter").onclick = () => filterByQueue("");
byId("filters").onsubmit = (event) => event.preventDefault();
byId("ask").onsubmit = (event) => {
  event.preventDefault();
  explain(byId("ask-name").value);
};
refresh();
