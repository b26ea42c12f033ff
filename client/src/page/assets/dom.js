// Makes and finds elements. Text only ever becomes a text node.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (element instanceof kind) return element;
  throw new Error(`the page has no ${kind.name} #${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} label
 * @param {() => unknown} act
 * @returns {HTMLButtonElement}
 */
export function button(label, act) {
  const element = make("button", "", label);
  element.type = "button";
  element.addEventListener("click", act);
  return element;
}

/**
 * Draws an element's children only if what they show has changed, so that focus and selection stay.
 * @param {HTMLElement} parent
 * @param {unknown} shown
 * @param {() => Node[]} draw
 * @returns {void}
 */
export function redraw(parent, shown, draw) {
  const text = JSON.stringify(shown);
  if (drawn.get(parent) !== text) parent.replaceChildren(...draw());
  drawn.set(parent, text);
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap();

/**
 * Keeps a box at its end while `change` adds to it, unless the reader has scrolled up.
 * @param {HTMLElement} box
 * @param {() => void} change
 * @returns {void}
 */
export function following(box, change) {
  const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
  change();
  if (isAtEnd) box.scrollTop = box.scrollHeight;
}

/**
 * Lets an element take every key, Tab too, from a click or Enter until Ctrl-] or until it loses the focus.
 * @param {HTMLElement} element
 * @param {{down: (event: KeyboardEvent) => boolean, up?: (event: KeyboardEvent) => void, release?: () => void}} keys
 *   `down` says whether it has used the key.
 * @returns {void}
 */
export function captureKeys(element, keys) {
  const release = () => {
    element.classList.remove("captured");
    keys.release?.();
  };
  element.addEventListener("pointerdown", () => element.classList.add("captured"));
  element.addEventListener("blur", release);
  element.addEventListener("keyup", (event) => keys.up?.(event));
  element.addEventListener("keydown", (event) => {
    if (!element.classList.contains("captured")) {
      if (event.key !== "Enter") return;
      element.classList.add("captured");
    } else if (event.ctrlKey && (event.code === "BracketRight" || event.key === "]")) {
      release();
    } else if (!keys.down(event)) {
      return;
    }
    event.preventDefault();
  });
}
