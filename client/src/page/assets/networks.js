// A picture of the lab: each network is an upright rail, and each cable a line to one.

import { find } from "./dom.js";

/** @import { Machine, Network, State } from "./messages.js" */

const BOX_WIDTH = 104;
const FIRST_RAIL = 290;
const RAIL_GAP = 44;
const ROW = 26;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 * @returns {SVGElement}
 */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, `${value}`));
  element.textContent = text;
  return element;
}

/**
 * @param {Network[]} networks
 * @param {{about: Machine, state?: State}[]} machines
 * @returns {void}
 */
export function showNetworks(networks, machines) {
  const railOf = (/** @type {string} */ name) => networks.findIndex((network) => network.name === name);
  const xOf = (/** @type {number} */ rail) => FIRST_RAIL + rail * RAIL_GAP;
  const job = {
    name: "your job",
    isOn: false,
    cables: networks.map(({ name, gateways }) => ({
      network: name,
      label: gateways[0] ?? "no address",
      isPulled: false,
    })),
  };
  const hosts = machines.map(({ about: { hardware: { name, nics, bmc } }, state }) => {
    const cables = nics.map(({ network, address, mac }, index) => {
      const isPulled = state?.faults.Nics[index]?.CablePulled ?? false;
      return { network, label: (address ?? mac) + (isPulled ? " (pulled)" : ""), isPulled };
    });
    if (bmc) cables.push({ network: bmc.network, label: `BMC ${bmc.address}`, isPulled: false });
    return { name, isOn: state?.isOn ?? false, cables };
  });

  const parts = [];
  let top = networks.length * 18 + 10;
  for (const { name, isOn, cables } of [job, ...hosts]) {
    const height = Math.max(1, cables.length) * ROW + 6;
    parts.push(
      shape("rect", { class: isOn ? "host on" : "host", x: 1, y: top, width: BOX_WIDTH, height, rx: 6 }),
    );
    const short = name.length > 14 ? `${name.slice(0, 5)}…${name.slice(-8)}` : name;
    parts.push(shape("text", { class: "name", x: 10, y: top + height / 2 + 4 }, short));
    for (const [index, { network, label, isPulled }] of cables.entries()) {
      const y = top + index * ROW + 20;
      const rail = railOf(network);
      const look = `net${rail % 4}${isPulled ? " pulled" : ""}`;
      parts.push(shape("line", { class: look, x1: BOX_WIDTH + 1, x2: xOf(rail), y1: y, y2: y }));
      parts.push(shape("circle", { class: look, cx: xOf(rail), cy: y, r: 4 }));
      parts.push(shape("text", { class: "address", x: BOX_WIDTH + 10, y: y - 5 }, label));
    }
    top += height + 8;
  }
  // Each name ends at its rail, a line lower than that of the rail to its right.
  const rails = networks.flatMap(({ name, external }, rail) => {
    const y = (networks.length - 1 - rail) * 18 + 4;
    const look = `net${rail % 4}`;
    const label = name + (external ? " (host's bridge)" : "");
    return [
      shape("line", { class: `${look} rail`, x1: xOf(rail), x2: xOf(rail), y1: y, y2: top - 4 }),
      shape("text", { class: look, x: xOf(rail) - 8, y: y + 10, "text-anchor": "end" }, label),
    ];
  });
  const picture = find("networks", SVGSVGElement);
  const width = xOf(networks.length - 1) + 12;
  picture.setAttribute("viewBox", `0 0 ${width} ${top}`);
  picture.setAttribute("width", `${width * 1.2}`);
  const inWords = hosts.map(({ name, cables }) =>
    `${name} is on ${cables.map((it) => it.network).join(" and ") || "no network"}`
  );
  picture.setAttribute("aria-label", inWords.join(". "));
  picture.replaceChildren(...rails, ...parts);
}
