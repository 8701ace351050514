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

/** A control that has the focus keeps these. */
const CONTROL_KEYS = ["Enter", "Space", "←", "→", "↑", "↓"];

export class Keys {
  /** @type {Map<string, Command[]>} */
  groups = new Map();
  /** @type {(() => boolean)[]} Esc calls these in turn, until one says that it had something to end. */
  escapes = [];
  sheet = element("dialog", { className: "sheet", ariaLabel: "Keys" });

  constructor() {
    this.sheet.addEventListener("click", () => this.sheet.close());
    addEventListener("keydown", (event) => this.#press(event));
    // A list, a slider or a box that was set with the mouse would otherwise keep Enter and Space.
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
    const [key, focused] = [nameOf(event), /** @type {HTMLElement} */ (document.activeElement)];
    if (this.sheet.open || event.defaultPrevented) return;
    if (focused.matches("[type=text], [type=number]")) {
      if (key === "Esc") focused.blur();
      return;
    }
    if (focused.matches("button, select, input") && CONTROL_KEYS.includes(key)) return;
    if (key === "Esc") this.escapes.some((end) => end());
    const command = [...this.groups.values()].flat().find((each) => each.run && each.keys.includes(key));
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || command.repeats) command.run?.(key);
  }
}

/**
 * The top row gives digits on every keyboard, with or without the Shift that some need for them.
 * @param {KeyboardEvent} event
 */
function nameOf(event) {
  const named = NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  if (event.getModifierState("AltGraph")) return named;
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? named;
  const control = (event.ctrlKey || event.metaKey) && "Ctrl";
  const alt = event.altKey && /^\w/.test(key) && "Alt";
  const shift = event.shiftKey && /^[A-Z0-9←→↑↓]$/.test(key) && !/^\d$/.test(event.key) && "Shift";
  return [control, alt, shift, key].filter(Boolean).join("+");
}
