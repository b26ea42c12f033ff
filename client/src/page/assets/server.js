// The page of a server: its pools, its queue and its claims.

import { connect, showLink } from "./connection.js";
import { find, make, redraw } from "./dom.js";

/** @import { Claim, Overview } from "./messages.js" */

/** Enough of a claim's name to find it in a log. */
const NAME_CHARACTERS = 12;

/**
 * @param {string} id
 * @param {(string | number)[][]} rows
 * @param {string} none What to say if there are none.
 * @returns {void}
 */
function fill(id, rows, none) {
  const body = find(id, HTMLTableSectionElement);
  const headings = [...body.parentElement?.querySelectorAll("th") ?? []].map((heading) =>
    heading.textContent
  );
  const cell = (/** @type {string | number} */ value, /** @type {number} */ column) => {
    const element = make("td", "", `${value}`);
    // A phone shows each row as a list.
    element.dataset.heading = headings[column];
    return element;
  };
  const empty = make("td", "muted", none);
  empty.colSpan = headings.length;
  redraw(
    body,
    [rows, none],
    () => rows.length > 0 ? rows.map((row) => make("tr", "", ...row.map(cell))) : [make("tr", "", empty)],
  );
}

/**
 * @param {string} from
 * @param {string} to
 * @returns {string}
 */
function span(from, to) {
  const seconds = Math.max(0, Math.round((Date.parse(to) - Date.parse(from)) / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/**
 * @param {Overview} overview
 * @returns {void}
 */
function show({ server, now, seesAll, pools, queue, claims }) {
  find("subject", HTMLElement).textContent = server;
  find("scope", HTMLElement).hidden = seesAll;
  const poolRows = pools.map((pool) => {
    const note = pool.reason ?? (pool.lastFailure ? `The last pod failed to start: ${pool.lastFailure}` : "");
    return [
      pool.name,
      pool.target,
      pool.ready,
      pool.starting + pool.unschedulable,
      pool.claimed,
      pool.waiting,
      note,
    ];
  });
  fill("pools", poolRows, "The server has no pool.");
  const who = (
    /** @type {Claim} */ { metadata, spec },
  ) => [metadata.name.slice(0, NAME_CHARACTERS), spec.caller, spec.pool, spec.count ?? 1];
  fill("queue", queue.map((claim) => [...who(claim), span(claim.status.since, now)]), "Nobody is waiting.");
  const claimRows = claims.map((claim) => {
    const { phase, expiresAt, reason } = claim.status;
    const left = phase !== "Bound" ? "" : expiresAt ? span(now, expiresAt) : "never";
    return [...who(claim), phase, left, reason ?? ""];
  });
  fill("claims", claimRows, "Nothing is claimed.");
}

connect((message) => {
  if (message.type === "outage") {
    showLink("Trouble", `No contact with the server: ${message.problem}. Trying again…`);
  }
  if (message.type !== "overview") return;
  showLink("Live", "");
  show(message);
});
