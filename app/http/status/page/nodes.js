// The grid of nodes with their GPUs, and one node's details.

import { closedHash, drawPager, explainLink, hashWith, offsetIn } from "./address.js";
import { counted, draw, faint, figure, line, make, part, span, warning } from "./dom.js";
import { colours } from "./queues.js";
import { Refusal, ask } from "./server.js";

const PER_PAGE = 120;

export const askNodes = ({ search, show, queue, ...values }) =>
  ask("status/nodes", { search, show, queue, offset: offsetIn(values, "nodes"), limit: PER_PAGE });

export async function askNode(name) {
  const { nodes } = await ask("status/nodes", { name });
  if (!nodes.length) throw new Refusal(`There is no node ${name} that has GPUs.`);
  return nodes[0];
}

function tenantWords(tenant) {
  const portion = tenant.portion < 1 ? `${figure(tenant.portion)} of it` : "";
  return [tenant.queue, portion, tenant.held && "held"].filter(Boolean).join(", ");
}

/** A node that has unavailable GPUs gives nobody a whole one. */
const isUnavailable = (node, card) => !card.tenants.length && (node.unavailable >= 1 || Boolean(card.trouble));
const emptyWord = (node, card) => (isUnavailable(node, card) ? "unavailable" : "free");

function cardOf(node, card, index, stranded) {
  const who = card.tenants.map((each) => `${each.pod} ${tenantWords(each)}`).join("\n") || emptyWord(node, card);
  const title = `GPU ${index}: ${card.trouble ?? who}${card.idleSince ? " (idle)" : ""}`;
  const state = isUnavailable(node, card) ? "unavailable" : stranded && "stranded";
  const className = ["card", state, card.trouble && "faulty", card.idleSince && "idle"].filter(Boolean).join(" ");
  return make("i", { className, title }, card.tenants.map((each) => make("b", {
    className: `no-queue${each.held ? " held" : ""}`,
    style: { height: `${each.portion * 100}%`, backgroundColor: colours.get(each.queue) ?? "" },
  })));
}

/** Stranded GPUs are a number for the node, so the last of its empty cards stand for them. */
function strandedCards(node) {
  const room = (card) => 1 - card.tenants.reduce((sum, each) => sum + each.portion, 0);
  const order = node.cards.map((card, index) => [room(card), index]).filter(([left]) => left > 0.001);
  const found = new Set();
  let left = node.stranded;
  for (const [size, index] of order.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if ((left -= size) > -0.01) found.add(index);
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
  const idle = node.cards.filter((card) => card.idleSince).length;
  return make("a", { className: `node${node.trouble ? " troubled" : ""}`, href: hashWith({ node: node.name, explain: "" }) },
    make("span", {}, make("strong", {}, node.name), faint(` ${figure(node.free)} of ${figure(node.gpus)} free`),
      idle > 0 && warning(`, ${idle} idle`)),
    make("small", {}, node.model ?? "unknown model", !node.links && node.cards.length > 1 && ", links unknown"),
    make("span", { className: "cards" }, groups),
    devices > 0 && make("small", {}, `${counted(devices, "slice or claimed GPU")} in use`),
    node.trouble && make("small", { className: "warning" }, node.trouble));
}

export function drawNodes({ matching, nodes }) {
  drawPager("node", "nodes", PER_PAGE, matching);
  draw("node-grid", [nodes, [...colours], closedHash()], () => (nodes.length ? nodes.map(nodeTile) : [faint("No node matches.")]));
}

export function nodeDetails(node, at) {
  const tenant = (each) => [explainLink(each.pod), faint(` ${tenantWords(each)} `)];
  const gpu = (card, index) => line(faint(`${index}: `),
    card.tenants.length ? card.tenants.map(tenant) : emptyWord(node, card), card.trouble && ` (${card.trouble})`,
    card.idleSince && warning(at ? `idle for ${span(card.idleSince, at)}` : "idle"));
  const other = ({ pod, requests }) => line(explainLink(pod),
    faint(` ${requests.cpu} of ${node.allocatable.cpu} CPUs, ${requests.memory} of ${node.allocatable.memory} of memory`));
  return [
    line(`${node.model ?? "Unknown model"}: ${figure(node.free)} of ${counted(node.gpus, "GPU")} free, ${figure(node.stranded)} stranded`),
    node.trouble && line(warning(node.trouble)),
    part("GPUs", node.cards.map(gpu)),
    part("Slices and claimed GPUs", node.devices.map((each) => line(`${each.number} ${each.resource}: `, tenant(each)))),
    part("The largest pods without GPUs", node.others.map(other)),
    part("NVLink groups", (node.links ?? []).map((group) => line(group.join(", ")))),
    part("Labels", Object.entries(node.labels).map(([key, value]) => line(`${key}=${value}`))),
  ];
}
