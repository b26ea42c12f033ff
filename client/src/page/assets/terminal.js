// The chosen machine's serial console. The server has drawn it already.

import { captureKeys, find, following, make, redraw } from "./dom.js";

/** @import { Picture, Run } from "./messages.js" */

/** Keeps each message well under what the server takes. */
const PASTE_CHARACTERS = 2000;

/** @type {Record<string, string | undefined>} */
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };

/** @type {Record<string, string | undefined>} */
// deno-fmt-ignore
const KEYS = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Insert: "\x1b[2~", Delete: "\x1b[3~", PageUp: "\x1b[5~",
  PageDown: "\x1b[6~", F1: "\x1bOP", F2: "\x1bOQ", F3: "\x1bOR", F4: "\x1bOS", F5: "\x1b[15~", F6: "\x1b[17~",
  F7: "\x1b[18~", F8: "\x1b[19~", F9: "\x1b[20~", F10: "\x1b[21~", F11: "\x1b[23~", F12: "\x1b[24~",
};

const box = find("terminal", HTMLElement);
const history = make("pre", "");
const rows = make("pre", "");
box.append(history, rows);
let hasApplicationCursor = false;

/**
 * @param {Run} run
 * @returns {HTMLElement}
 */
function draw({ text, ink, paper, isBold, isUnderlined }) {
  const colour = (/** @type {number} */ rgb) => `#${rgb.toString(16).padStart(6, "0")}`;
  const span = make("span", "", text);
  span.style.color = colour(ink);
  span.style.backgroundColor = colour(paper);
  span.style.fontWeight = isBold ? "bold" : "";
  span.style.textDecoration = isUnderlined ? "underline" : "";
  return span;
}

/**
 * @param {Picture | undefined} picture
 * @returns {void}
 */
export function showTerminal(picture) {
  hasApplicationCursor = picture?.hasApplicationCursor ?? false;
  const lines = picture?.rows ?? [];
  const used = lines.slice(0, lines.findLastIndex((runs) => runs.length > 0) + 1);
  following(box, () => {
    redraw(history, picture?.history, () => [new Text(picture?.history)]);
    redraw(rows, used, () => used.map((runs) => make("div", "", ...runs.map(draw))));
  });
}

/**
 * What a terminal sends for a key, or nothing if it is the browser's.
 * @param {KeyboardEvent} event
 * @returns {string | undefined}
 */
function bytesOf(event) {
  const { key, ctrlKey, altKey, shiftKey, metaKey } = event;
  // These copy and paste.
  if (metaKey || ctrlKey && (shiftKey || key === "v")) return undefined;
  if (ARROWS[key]) return `\x1b${hasApplicationCursor ? "O" : "["}${ARROWS[key]}`;
  if ([...key].length > 1) return KEYS[key];
  if (event.getModifierState("AltGraph")) return key;
  return (altKey ? "\x1b" : "") + (ctrlKey ? String.fromCharCode(key.charCodeAt(0) & 0x1f) : key);
}

/**
 * @param {(keys: string) => void} send
 * @returns {void}
 */
export function wireTerminal(send) {
  const type = (/** @type {string} */ text) => {
    const characters = [...text.replace(/\r?\n/g, "\r")];
    while (characters.length > 0) send(characters.splice(0, PASTE_CHARACTERS).join(""));
    box.scrollTop = box.scrollHeight;
  };
  captureKeys(box, {
    down: (event) => {
      const bytes = bytesOf(event);
      if (bytes) type(bytes);
      return bytes !== undefined;
    },
  });
  document.addEventListener("paste", (event) => {
    if (box.classList.contains("captured")) type(event.clipboardData?.getData("text") ?? "");
  });
  find("line-form", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    const line = find("line", HTMLInputElement);
    type(`${line.value}\r`);
    line.value = "";
  });
}
