// The table of Reservations.

import { closedHash, drawPager, nodeLink, offsetIn } from "./address.js";
import { draw, figure, make, moment, noRows, row } from "./dom.js";

const PER_PAGE = 50;
const NODES_SHOWN = 12;

function reservationRow(each) {
  const more = each.nodes.length - NODES_SHOWN;
  const nodes = each.nodes.slice(0, NODES_SHOWN).map((name, index) => [index > 0 && ", ", nodeLink(name)]);
  return row("reservation-rows",
    [each.name, each.trouble && make("div", { className: "warning" }, each.trouble)],
    each.phase, each.queue ? `Queue ${each.queue}` : "maintenance",
    each.start ? moment(each.start) : "–", each.end ? moment(each.end) : "–", figure(each.gpus),
    make("span", {}, nodes, more > 0 && ` and ${figure(more)} more`));
}

export function drawReservations({ reservations }, values) {
  const search = (values.search ?? "").trim().toLowerCase();
  const found = reservations.filter((each) => [each.name, each.queue ?? "maintenance", ...each.nodes].some((word) => word.includes(search)));
  const shown = found.slice(offsetIn(values, "reservations")).slice(0, PER_PAGE);
  drawPager("reservation", "reservations", PER_PAGE, found.length);
  draw("reservation-rows", [shown, closedHash()], () => shown.length
    ? shown.map(reservationRow) : noRows(reservations.length ? "No Reservation matches." : "There are no Reservations."));
}
