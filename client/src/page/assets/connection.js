// The page's one WebSocket, and what the header and the banner say of it.

import { find } from "./dom.js";

/** @import { Action, FeedRequest, Message } from "./messages.js" */

const RETRY_MILLISECONDS = 1000;

/** @type {WebSocket | undefined} */
let socket;
let hasEnded = false;
let lastId = 0;
/** @type {Map<number, (error: string | null) => void>} */
const awaited = new Map();

/**
 * @param {"Live" | "Trouble" | "Reconnecting" | "Ended"} word
 * @param {string} problem Empty if there is none.
 * @returns {void}
 */
export function showLink(word, problem) {
  const pill = find("link", HTMLElement);
  const banner = find("banner", HTMLElement);
  pill.className = word === "Live" ? "pill good" : "pill bad";
  if (pill.textContent !== word) pill.textContent = word;
  if (banner.textContent !== problem) banner.textContent = problem;
  banner.hidden = problem === "";
  // What was last seen can still be read.
  const isDown = word === "Reconnecting" || word === "Ended";
  document.body.classList.toggle("down", isDown);
  document.querySelectorAll("fieldset").forEach((controls) => controls.disabled = isDown);
}

/**
 * Connects, and again whenever the connection drops. The server then begins anew.
 * @param {(message: Message) => void} hear
 * @returns {void}
 */
export function connect(hear) {
  socket = new WebSocket(new URL("socket", import.meta.url).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.addEventListener("message", ({ data }) => {
    /** @type {Message} */
    const message = typeof data === "string"
      ? JSON.parse(data)
      : { type: "screen", machine: new Uint8Array(data)[0], png: new Blob([data.slice(1)]) };
    if (message.type === "done") {
      awaited.get(message.id)?.(message.error);
      awaited.delete(message.id);
    } else if (message.type === "ended") {
      hasEnded = true;
      showLink("Ended", `This page has ended. ${message.reason}`);
    } else {
      hear(message);
    }
  });
  socket.addEventListener("close", () => {
    awaited.forEach((answer) => answer("the connection dropped"));
    awaited.clear();
    if (hasEnded) return;
    showLink("Reconnecting", "The connection has dropped. Is playpen still running? Trying again…");
    setTimeout(() => connect(hear), RETRY_MILLISECONDS);
  });
}

/**
 * @param {number} machine
 * @param {FeedRequest} request
 * @returns {void}
 */
export function request(machine, request) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "feed", machine, request }));
}

/**
 * @param {number} machine
 * @param {Action} action
 * @returns {Promise<string | null>} Why it failed, if it did.
 */
export function perform(machine, action) {
  if (socket?.readyState !== WebSocket.OPEN) return Promise.resolve("there is no connection");
  socket.send(JSON.stringify({ type: "action", id: ++lastId, machine, action }));
  return new Promise((answer) => awaited.set(lastId, answer));
}

/**
 * @param {number} machine
 * @param {boolean} isUsb
 * @param {File} file
 * @returns {Promise<string | null>} The same.
 */
export async function upload(machine, isUsb, file) {
  const query = new URLSearchParams({ machine: `${machine}`, isUsb: `${isUsb}`, name: file.name });
  try {
    const answer = await fetch(new URL(`media?${query}`, import.meta.url), { method: "PUT", body: file });
    return answer.ok ? null : await answer.text();
  } catch {
    return "the upload broke off";
  }
}
