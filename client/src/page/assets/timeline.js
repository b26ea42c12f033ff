// The timeline of all machines.

import { find, following, make } from "./dom.js";

/** @import { Entry } from "./messages.js" */

/** Bounds the BMC's requests that are shown, and the other lines. The oldest makes room. */
const MAX_ROWS = 2000;

const list = find("timeline", HTMLElement);

/** @type {{time: number, row: HTMLElement}[][]} The other lines and then the requests, each in the order of time. */
let kinds = [[], []];
let isDue = false;

/** @returns {void} */
export function clearTimeline() {
  kinds = [[], []];
  list.replaceChildren();
}

/**
 * @param {string} machine
 * @param {Entry} entry
 * @returns {void}
 */
export function addToTimeline(machine, entry) {
  const source = make("span", "source", entry.source);
  source.dataset.source = entry.source;
  const time = make("time", "", new Date(entry.time).toISOString().slice(11, 23));
  const row = make(
    "li",
    "",
    time,
    make("span", "machine", machine),
    source,
    make("span", "message", entry.message),
  );
  row.classList.toggle("request", entry.isRequest);
  row.classList.toggle("trouble", entry.isTrouble);
  kinds[Number(entry.isRequest)].push({ time: Date.parse(entry.time), row });
  // Thousands may come at once.
  if (!isDue) setTimeout(() => following(list, draw), 100);
  isDue = true;
}

/** @returns {void} */
function draw() {
  isDue = false;
  const byTime = (/** @type {{time: number}} */ a, /** @type {{time: number}} */ b) => a.time - b.time;
  kinds.forEach((rows) =>
    rows.sort(byTime).splice(0, rows.length - MAX_ROWS).forEach(({ row }) => row.remove())
  );
  /** @type {HTMLElement | null} */
  let next = null;
  for (const { row } of [...kinds[1], ...kinds[0]].sort(byTime).reverse()) {
    if (!row.isConnected) list.insertBefore(row, next);
    next = row;
  }
}
