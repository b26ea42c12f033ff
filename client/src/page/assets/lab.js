// The page of a lab: keeps what is known of each machine, and shows the chosen one.

import { connect, request, showLink } from "./connection.js";
import { showControls, wireControls } from "./controls.js";
import { button, find, make, redraw } from "./dom.js";
import { showNetworks } from "./networks.js";
import { paint, showScreen, wireScreen } from "./screen.js";
import { showTerminal, wireTerminal } from "./terminal.js";
import { addToTimeline, clearTimeline } from "./timeline.js";

/** @import { Machine, Message, Network, Picture, State } from "./messages.js" */

/** @typedef {{about: Machine, tab: HTMLButtonElement, thumbnail: HTMLCanvasElement, decoding: Promise<void>,
 *   state?: State, screen?: ImageBitmap, picture?: Picture, problem?: string | null}} Known */

/** How often a screen is looked at, in milliseconds. */
const PERIODS = { chosen: 100, other: 1000, hidden: 30000 };

/** @type {Known[]} */
let machines = [];
/** @type {Network[]} */
let networks = [];
let chosen = 0;

/** @returns {void} */
function askForScreens() {
  machines.forEach((_, index) => {
    const period = document.hidden ? PERIODS.hidden : index === chosen ? PERIODS.chosen : PERIODS.other;
    request(index, { screenEvery: period });
  });
}

/**
 * @param {number} index
 * @returns {void}
 */
function choose(index) {
  chosen = index;
  const { about: { architecture, hardware }, screen, picture } = machines[index];
  const size = (/** @type {number} */ bytes) =>
    bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${+(bytes / 2 ** 30).toFixed(1)} GiB`;
  const cores = `${hardware.cpus} ${hardware.cpus === 1 ? "core" : "cores"}`;
  const disks = hardware.disks.map((disk) => `${size(disk.sizeBytes)} ${disk.bus}`);
  find("name", HTMLElement).textContent = hardware.name;
  find("hardware", HTMLElement).textContent = [architecture, cores, size(hardware.memoryBytes), ...disks]
    .join(" · ");
  document.title = `${hardware.name} · Playpen`;
  machines.forEach(({ tab }, other) => tab.ariaPressed = `${other === index}`);
  showScreen(screen);
  showTerminal(picture);
  showStates();
  askForScreens();
}

/** @returns {void} */
function showStates() {
  const { state, screen } = machines[chosen];
  const power = find("power-state", HTMLElement);
  power.textContent = state ? (state.isOn ? "On" : "Off") : "Unknown";
  power.className = state?.isOn ? "pill good" : "pill";
  const cover = find("cover", HTMLElement);
  cover.hidden = state?.isOn !== false;
  cover.textContent = screen ? "Off. This was its last screen." : "The machine is off.";
  const snapshots = new Set(machines.flatMap((machine) => machine.state?.snapshots ?? []));
  if (state) showControls(chosen, state, [...snapshots]);

  for (const { tab, state, about } of machines) {
    tab.classList.toggle("on", state?.isOn ?? false);
    tab.ariaLabel = `${about.hardware.name}, ${state?.isOn ? "on" : "off"}`;
  }
  // Whoever looks at a machine that is still off can see that.
  const found = machines.flatMap(({ state }) => state?.diagnosis ?? []).filter(({ Cause }) =>
    Cause !== "never-powered-on"
  );
  redraw(
    find("findings", HTMLElement),
    found,
    () => found.map(({ Message }) => make("p", "finding", Message)),
  );
  showNetworks(networks, machines);
}

/**
 * @param {Machine[]} all
 * @returns {void}
 */
function begin(all) {
  machines = all.map((about, index) => {
    const thumbnail = make("canvas", "");
    const tab = button("", () => choose(index));
    tab.append(thumbnail, make("span", "", about.hardware.name));
    return { about, tab, thumbnail, decoding: Promise.resolve() };
  });
  const tabs = find("machines", HTMLElement);
  tabs.replaceChildren(...machines.map(({ tab }) => tab));
  tabs.hidden = machines.length === 1;
  find("subject", HTMLElement).textContent = machines.length === 1
    ? "1 machine"
    : `${machines.length} machines`;
  clearTimeline();
  showLink("Live", "");
  choose(chosen);
}

/**
 * @param {Known} machine
 * @param {Blob} png
 * @returns {Promise<void>}
 */
async function takeScreen(machine, png) {
  const image = await createImageBitmap(png);
  const earlier = machine.screen;
  machine.screen = image;
  earlier?.close();
  if (machines.length > 1) paint(machine.thumbnail, image);
  if (machine === machines[chosen]) showScreen(image);
  if (!earlier) showStates();
}

/**
 * @param {Message} message
 * @returns {void}
 */
function hear(message) {
  if (message.type === "lab") {
    networks = message.networks;
    return begin(message.machines);
  }
  if (!("machine" in message)) return;
  const machine = machines[message.machine];
  switch (message.type) {
    case "link": {
      machine.problem = message.problem;
      const cutOff = machines.filter(({ problem }) => problem);
      const names = cutOff.map(({ about }) => about.hardware.name).join(", ");
      if (cutOff.length > 0) {
        showLink("Trouble", `No contact with ${names}: ${cutOff[0].problem}. Trying again…`);
      } else showLink("Live", "");
      return askForScreens();
    }
    case "state":
      machine.state = message.state;
      return showStates();
    case "entry":
      return addToTimeline(machine.about.hardware.name, message.entry);
    case "terminal":
      machine.picture = message.picture;
      if (message.machine === chosen) showTerminal(message.picture);
      return;
    case "screen":
      // One after the other, so that none overtakes a later one.
      machine.decoding = machine.decoding.then(() => takeScreen(machine, message.png)).catch(console.error);
  }
}

wireControls();
wireScreen((input) => request(chosen, { input }));
wireTerminal((serial) => request(chosen, { serial }));
document.addEventListener("visibilitychange", askForScreens);
connect(hear);
