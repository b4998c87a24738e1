// Making elements and wording figures.
// Whatever comes from the cluster reaches the document as a text node, never as markup.

export const GPU = "nvidia.com/gpu";

const PALETTE = [
  "#2f7ed8", "#e8832a", "#2ca089", "#c654a8", "#8a6bd9", "#b5a11c", "#d9534f", "#3fb0d6",
  "#6aa33a", "#a9744f",
];
const drawn = new Map();

export const byId = (id) => document.getElementById(id);
export const colour = (number) => PALETTE[number] ?? `hsl(${(number * 137.5) % 360} 55% 52%)`;
export const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const faint = (...text) => make("span", { className: "faint" }, ...text);
export const warning = (...text) => make("span", { className: "warning" }, ...text);
export const line = (...children) => make("p", {}, ...children);
export const part = (title, lines) => (lines.length ? [make("h3", {}, title), ...lines] : []);
export const swatch = (backgroundColor) => make("i", { className: "swatch", style: { backgroundColor } });
export const moment = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

export function figure(value) {
  const number = Number(value ?? 0);
  const digits = Math.abs(number) < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 };
  return number.toLocaleString("en", digits);
}

export function span(since, now) {
  const seconds = Math.max((new Date(now) - new Date(since)) / 1000, 0);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([n]) => seconds >= 2 * n) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export function make(tag, { style, dataset, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  Object.assign(element.dataset, dataset);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/** A table's row. On a phone each cell is shown under the heading of its column. */
export function row(tableId, ...cells) {
  const titles = [...byId(tableId).closest("table").tHead.rows[0].cells];
  return make("tr", {}, cells.map((cell, index) =>
    make("td", { className: titles[index].className, dataset: { title: titles[index].textContent } }, cell)));
}

export const noRows = (text) => [make("tr", {}, make("td", { colSpan: 99, className: "faint" }, text))];

/** Redraw only what has changed, and give the focus back to the link that had it. */
export function draw(id, data, children) {
  const text = JSON.stringify(data);
  if (drawn.get(id) === text) return;
  drawn.set(id, text);
  const element = byId(id);
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  element.replaceChildren(...children().flat(2).filter(Boolean));
  if (focused) [...element.querySelectorAll("a")].find((each) => each.href === focused)?.focus({ preventScroll: true });
}
