// The keyboard, and the sheet that lists it.

import { button, element, fill, keycap } from "./dom.js";

/**
 * @typedef {object} Command
 * @property {string[]} keys As the sheet shows them, such as "F", "Enter" or "Ctrl+Z". Ctrl is also the Command key.
 * @property {string} title
 * @property {(key: string) => unknown} [run] Without it, the entry only explains something.
 * @property {boolean} [repeats] Whether it repeats while its key is held.
 * @property {string} [shown] What the sheet has in place of the keys.
 */

/** @type {Record<string, string>} */
const NAMES = { " ": "Space", Escape: "Esc", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", "=": "+" };

export class Keys {
  /** @type {Map<string, Command[]>} */
  groups = new Map();
  /** @type {(() => boolean)[]} Esc calls these in turn, until one says that it had something to end. */
  escapes = [];
  sheet = element("dialog", { className: "sheet", ariaLabel: "Keys" });

  constructor() {
    this.sheet.addEventListener("click", () => this.sheet.close());
    addEventListener("keydown", (event) => this.#press(event));
    // A list, a slider or a box that was set with the mouse would otherwise keep the keys to itself.
    addEventListener("change", ({ target }) => {
      const isChoice = target instanceof HTMLElement && target.matches("select, [type=range], [type=checkbox]");
      if (isChoice && target.matches(":hover, select")) target.blur();
    });
  }

  /** @type {(group: string, ...commands: Command[]) => void} */
  add(group, ...commands) {
    this.groups.set(group, [...(this.groups.get(group) ?? []), ...commands]);
  }

  showSheet() {
    const groups = [...this.groups].reverse().map(([name, commands]) => {
      const rows = commands.flatMap(({ keys, shown, title }) => [
        element("dt", {}, ...(shown ? [shown] : keys).map((key) => element("kbd", {}, key))),
        element("dd", {}, title),
      ]);
      return element("section", {}, element("h2", {}, name), element("dl", {}, ...rows));
    });
    const close = button({ className: "close" }, () => this.sheet.close(), "Close", keycap("Esc"));
    fill(this.sheet, element("div", {}, ...groups), close);
    this.sheet.showModal();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [key, target] = [nameOf(event), /** @type {HTMLElement} */ (event.target)];
    if (this.sheet.open || event.defaultPrevented) return;
    if (target.matches("input, select")) {
      if (key === "Esc") target.blur();
      return;
    }
    if (target.matches("button, summary") && ["Enter", "Space"].includes(key)) return;
    if (key === "Esc") this.escapes.some((end) => end());
    const command = [...this.groups.values()].flat().find((each) => each.run && each.keys.includes(key));
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || command.repeats) command.run?.(key);
  }
}

/**
 * Digits go by their place, since some keyboards need Shift for them.
 * @param {KeyboardEvent} event
 */
function nameOf(event) {
  const digit = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1];
  const altGraph = event.getModifierState("AltGraph");
  const named = NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const key = digit && !altGraph ? digit : named;
  const control = (event.ctrlKey || event.metaKey) && !altGraph;
  const shift = event.shiftKey && /^([A-Z0-9]|[←→↑↓])$/.test(key);
  return `${control ? "Ctrl+" : ""}${event.altKey && !altGraph && /^\w/.test(key) ? "Alt+" : ""}${shift ? "Shift+" : ""}${key}`;
}
