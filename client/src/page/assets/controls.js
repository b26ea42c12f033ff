// Power, boot, media and faults of the chosen machine, and the lab's snapshots.

import { perform, upload } from "./connection.js";
import { button, find, make, redraw } from "./dom.js";

/** @import { Action, State } from "./messages.js" */

const NOTICE_MILLISECONDS = 4000;

const source = find("boot-source", HTMLSelectElement);
const always = find("boot-always", HTMLInputElement);
const mode = find("boot-mode", HTMLSelectElement);
const secureBoot = find("secure-boot", HTMLInputElement);
const drive = find("drive", HTMLSelectElement);

let machine = 0;
/** Puts each control back to what the machine says, after an order that it has refused. */
let reset = () => {};

/**
 * Says that something is under way, and then how it has ended. A failure stays until it is dismissed.
 * @param {string} what
 * @param {Promise<string | null>} outcome
 * @returns {Promise<void>}
 */
async function report(what, outcome) {
  const notice = make("div", "notice", `${what}…`);
  const notices = find("notices", HTMLElement);
  notices.replaceChildren(...[...notices.children].slice(-2), notice);
  const error = await outcome;
  if (error === null) {
    notice.textContent = `${what}: done`;
    setTimeout(() => notice.remove(), NOTICE_MILLISECONDS);
    return;
  }
  notice.classList.add("failed");
  notice.replaceChildren(make("span", "", `${what}: ${error}`), button("Dismiss", () => notice.remove()));
  notices.append(notice);
  reset();
}

/**
 * @param {string} what
 * @param {Action} action
 * @returns {Promise<void>}
 */
function act(what, action) {
  return report(what, perform(machine, action));
}

/**
 * @param {string} form
 * @param {string} field
 * @param {(text: string) => unknown} use
 * @returns {void}
 */
function onSubmit(form, field, use) {
  find(form, HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    const input = find(field, HTMLInputElement);
    use(input.value);
    input.value = "";
  });
}

/** @returns {void} */
export function wireControls() {
  for (const element of find("power", HTMLElement).querySelectorAll("button")) {
    element.addEventListener("click", () => act(element.textContent, { power: element.value }));
  }
  const setBoot = () =>
    act("Set the boot", {
      boot: { source: source.value === "None" ? null : source.value, always: always.checked },
    });
  source.addEventListener("change", setBoot);
  always.addEventListener("change", setBoot);
  mode.addEventListener("change", () => act("Set the firmware", { bootMode: mode.value }));
  secureBoot.addEventListener("change", () => act("Set Secure Boot", { secureBoot: secureBoot.checked }));

  const isUsb = () => drive.value === "usb";
  onSubmit("media-form", "media-url", (url) => act("Insert", { insert: { isUsb: isUsb(), url } }));
  const file = find("media-file", HTMLInputElement);
  find("media-choose", HTMLElement).addEventListener("click", () => file.click());
  file.addEventListener("change", () => {
    const chosen = file.files?.[0];
    if (chosen) report(`Insert ${chosen.name}`, upload(machine, isUsb(), chosen));
    file.value = "";
  });
  find("clear-faults", HTMLElement).addEventListener("click", () => act("Clear the faults", "clearFaults"));
  onSubmit("snapshot-form", "snapshot-name", (name) => act(`Save ${name}`, { save: name }));
  onSubmit("text-form", "text", (text) => act("Type", { type: text }));
}

/**
 * @param {number} index
 * @param {State} state
 * @param {string[]} snapshots Those that any machine has.
 * @returns {void}
 */
export function showControls(index, state, snapshots) {
  machine = index;
  reset = () => showControls(index, state, snapshots);
  for (const element of find("power", HTMLElement).querySelectorAll("button")) {
    // It keeps the focus, which a disabled button would lose.
    element.ariaDisabled = `${(element.value === "On") === state.isOn}`;
  }
  source.value = state.bootTarget;
  always.checked = state.bootsAlways;
  always.disabled = ["None", "UefiBootNext"].includes(state.bootTarget);
  mode.value = state.isLegacy ? "Legacy" : "UEFI";
  secureBoot.checked = state.hasSecureBoot;
  showMedia(state);
  showFaults(state);
  redraw(find("snapshots", HTMLElement), snapshots, () =>
    snapshots.map((name) =>
      make(
        "li",
        "",
        make("span", "grow", name),
        button("Restore", () => act(`Restore ${name}`, { restore: name })),
        button(
          "Delete",
          () => confirm(`Delete the snapshot ${name}?`) && act(`Delete ${name}`, { delete: name }),
        ),
      )
    ));
}

/**
 * @param {State} state
 * @returns {void}
 */
function showMedia({ cd, usb }) {
  redraw(find("media", HTMLElement), [cd, usb], () =>
    [cd, usb].map((url, index) => {
      const name = make("span", url ? "grow" : "grow muted", url?.split("/").pop() || url || "empty");
      name.title = url ?? "";
      const eject = button("Eject", () => act("Eject", { eject: { isUsb: index === 1 } }));
      return make("li", "", make("b", "", ["CD", "USB"][index]), name, ...(url ? [eject] : []));
    }));
}

/**
 * @param {State} state
 * @returns {void}
 */
function showFaults({ faults }) {
  /** @typedef {[label: string, isSet: boolean, parameters: (on: boolean) => Record<string, boolean | number>]} Switch */
  /** @type {Switch[]} */
  const switches = [];
  faults.Nics.forEach(({ CablePulled, FrameLossPercent }, Nic) => {
    switches.push([`Pull cable ${Nic}`, CablePulled, (on) => ({ Nic, CablePulled: on })]);
    const loss = `Cable ${Nic} loses ${FrameLossPercent || 10}%`;
    switches.push([loss, FrameLossPercent > 0, (on) => ({ Nic, FrameLossPercent: on ? 10 : 0 })]);
  });
  faults.Disks.forEach(({ DiskFailed }, Disk) => {
    switches.push([`Fail disk ${Disk}`, DiskFailed, (on) => ({ Disk, DiskFailed: on })]);
  });
  const delay = faults.BmcDelayMilliseconds;
  switches.push(
    ["Stop fan 0", faults.FansFailed[0], (on) => ({ FanFailed: on })],
    ["Fail supply 0", faults.SuppliesFailed[0], (on) => ({ SupplyFailed: on })],
    ["Overheat", faults.Overheated, (on) => ({ Overheated: on })],
    [`BMC waits ${delay / 1000 || 5} s`, delay > 0, (on) => ({ BmcDelayMilliseconds: on ? 5000 : 0 })],
  );
  const list = find("faults", HTMLElement);
  redraw(list, switches.map(([label]) => label), () =>
    switches.map(([label, , parameters]) => {
      const box = make("input", "");
      box.type = "checkbox";
      box.addEventListener("change", () =>
        act(box.checked ? label : "Mend", { setFaults: parameters(box.checked) }));
      return make("label", "", box, label);
    }));
  list.querySelectorAll("input").forEach((box, index) => box.checked = switches[index][1]);

  const others = [
    ...faults.FansFailed.map((has, index) => has && index > 0 && `fan ${index} has stopped`),
    faults.SuppliesFailed[1] && "supply 1 has failed",
    faults.UpdateFails && "updates fail",
    faults.BmcUnavailableCalls > 0 && "the BMC is busy",
    ...faults.Quirks,
  ].filter(Boolean);
  find("other-faults", HTMLElement).textContent = others.length > 0 ? `Also: ${others.join(", ")}.` : "";
}
