// The chosen machine's screen, with its keyboard and its pointer.

import { button, captureKeys, find } from "./dom.js";

/** @import { Input } from "./messages.js" */

const BUTTONS = ["left", "middle", "right"];

/** For a phone, and for keys that the browser or the desktop would keep. */
const SOFT_KEYS = {
  "Esc": ["Escape"],
  "←": ["ArrowLeft"],
  "↑": ["ArrowUp"],
  "↓": ["ArrowDown"],
  "→": ["ArrowRight"],
  "Enter": ["Enter"],
  "Tab": ["Tab"],
  "F2": ["F2"],
  "F10": ["F10"],
  "Ctrl-Alt-Del": ["ControlLeft", "AltLeft", "Delete"],
};

const canvas = find("screen", HTMLCanvasElement);

/**
 * @param {HTMLCanvasElement} target
 * @param {ImageBitmap | undefined} image
 * @returns {void}
 */
export function paint(target, image) {
  target.width = image?.width ?? 1280;
  target.height = image?.height ?? 800;
  if (image) target.getContext("2d")?.drawImage(image, 0, 0);
}

/**
 * @param {ImageBitmap | undefined} image
 * @returns {void}
 */
export function showScreen(image) {
  paint(canvas, image);
}

/**
 * The picture is centred in the canvas's box, at its own proportions.
 * @param {MouseEvent} event
 * @returns {Input}
 */
function move(event) {
  const box = canvas.getBoundingClientRect();
  const scale = Math.min(box.width / canvas.width, box.height / canvas.height);
  const part = (/** @type {number} */ fromCentre, /** @type {number} */ pixels) =>
    Math.round(Math.min(1, Math.max(0, 0.5 + fromCentre / (pixels * scale))) * 65535);
  const x = part(event.clientX - box.left - box.width / 2, canvas.width);
  const y = part(event.clientY - box.top - box.height / 2, canvas.height);
  return { move: [x, y] };
}

/**
 * @param {(input: Input) => void} send
 * @returns {void}
 */
export function wireScreen(send) {
  /** @type {Set<string>} */
  const held = new Set();
  captureKeys(canvas, {
    down: ({ code }) => {
      held.add(code);
      send({ keyDown: code });
      return true;
    },
    up: ({ code }) => held.delete(code) && send({ keyUp: code }),
    release: () => {
      held.forEach((code) => send({ keyUp: code }));
      held.clear();
    },
  });

  const isCaptured = () => canvas.classList.contains("captured");
  canvas.addEventListener("pointermove", (event) => isCaptured() && send(move(event)));
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    send(move(event));
    send({ buttonDown: BUTTONS[event.button] });
  });
  canvas.addEventListener("pointerup", (event) => send({ buttonUp: BUTTONS[event.button] }));
  canvas.addEventListener("pointercancel", () => send({ buttonUp: "left" }));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    if (!isCaptured() || event.deltaY === 0) return;
    event.preventDefault();
    const notch = event.deltaY < 0 ? "wheel-up" : "wheel-down";
    send({ buttonDown: notch });
    send({ buttonUp: notch });
  }, { passive: false });

  const softKeys = Object.entries(SOFT_KEYS).map(([label, codes]) =>
    button(label, () => {
      codes.forEach((code) => send({ keyDown: code }));
      codes.toReversed().forEach((code) => send({ keyUp: code }));
    })
  );
  find("soft-keys", HTMLElement).append(...softKeys);
}
