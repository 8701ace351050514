// Building elements. Text only ever enters as text, so a name cannot become markup.

import { cssColor } from "./ramps.js";

/** @import {Vec3} from "./types.js" */
/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

/** @type {(parent: Element, ...children: Child[]) => void} */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== null && child !== undefined && child !== false));
}

/**
 * A click does not give it the focus, so Enter and Space keep their meaning on the page.
 * @type {(properties: Partial<HTMLButtonElement>, run: () => unknown, ...children: Child[]) => HTMLButtonElement}
 */
export function button(properties, run, ...children) {
  const made = element("button", { type: "button", ...properties }, ...children);
  made.addEventListener("mousedown", (event) => event.preventDefault());
  made.addEventListener("click", () => run());
  return made;
}

/** @type {(text: string, checked: boolean, onChange: (checked: boolean) => void) => HTMLLabelElement} */
export function checkbox(text, checked, onChange) {
  const input = element("input", { type: "checkbox", checked, onchange: () => onChange(input.checked) });
  return element("label", { className: "option" }, input, text);
}

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const section = (title, ...children) =>
  element("section", { ariaLabel: title }, element("h2", {}, title), ...children);

/** @type {(key: string) => HTMLElement} */
export const keycap = (key) => element("kbd", { ariaHidden: "true" }, key);

/** @param {Vec3} color */
export function swatch(color) {
  const made = element("i", { className: "swatch" });
  made.style.background = cssColor(color);
  return made;
}
