// The legend of classes: how much of each is labelled, and hiding, renaming and adding them.

import { button, element, fill, section, swatch } from "../../../viewer/static/dom.js";
import { brief, counted, percent, whole } from "../../../viewer/static/format.js";
import { NO_COLOR, cssColor } from "../../../viewer/static/ramps.js";

/** @import {Workspace} from "../../../viewer/static/workspace.js" */
/** @import {Labeller} from "./labeller.js" */
/** @import {LabelClass} from "./types.js" */

export class ClassesPanel {
  summary = element("p", { className: "soft summary" });
  /** @type {Set<number>} Class numbers, with -1 for points that have none. */
  #hidden = new Set();
  #rows = element("div", { className: "classes" });
  /** @type {Map<number, {clicks: HTMLElement, points: HTMLElement, bar: HTMLElement}>} */
  #counts = new Map();
  #shown = "";

  /**
   * @param {Workspace} workspace
   * @param {Labeller} labeller
   */
  constructor({ stage, keys }, labeller) {
    this.stage = stage;
    this.labeller = labeller;
    const name = nameField({ placeholder: "Add a class", ariaLabel: "Add a class", className: "grow" });
    const add = async () => {
      if (!name.value.trim()) return name.focus();
      if (await labeller.change("name_class", { name: name.value.trim() })) name.value = "";
      name.blur();
    };
    name.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && add());
    const adding = element("div", { className: "row" }, name, button({}, add, "Add"));
    this.element = section("Classes", this.#rows, adding);
    this.element.firstElementChild?.append(element("small", {}, "labels"), element("small", {}, "points"));
    keys.add("Answers", { keys: ["N"], title: "Add a class", run: () => name.focus() });
    labeller.onChange(() => this.#update());
  }

  #update() {
    const { classes, answers, skips, agreement, prepared } = this.labeller.status;
    const facts = [
      counted(answers, "answer") + (skips ? `, ${whole(skips)} skipped` : ""),
      agreement !== null && `${percent(agreement)} of recent guesses right`,
      prepared < 1 && `${percent(prepared)} of the scans prepared`,
    ];
    this.summary.textContent = facts.filter(Boolean).join("\n");
    const shown = JSON.stringify(classes.map(({ number, name, color }) => [number, name, color]));
    if (shown !== this.#shown) this.#showRows();
    this.#shown = shown;
    const most = Math.max(1, ...classes.map((each) => each.clicks));
    for (const { number, clicks, points } of classes) {
      const counts = this.#counts.get(number);
      if (!counts) continue;
      counts.clicks.textContent = whole(clicks);
      counts.points.textContent = brief(points);
      counts.bar.style.width = percent(clicks / most);
    }
  }

  #showRows() {
    const { classes } = this.labeller.status;
    const rest = element("span", { className: "name soft" }, "no class");
    const last = element(
      "label",
      { className: "entry" },
      this.#box(-1, "points without a class"),
      swatch(NO_COLOR),
      rest,
    );
    fill(this.#rows, ...classes.map((each) => this.#row(each)), classes.length > 0 && last);
    this.#hide();
  }

  /** @param {LabelClass} entry */
  #row({ number, name, color }) {
    const counts = { clicks: element("small"), points: element("small"), bar: element("i") };
    counts.bar.style.background = cssColor(color);
    this.#counts.set(number, counts);
    const field = nameField({ value: name, className: "name", title: `${name} (${number}). Click to rename` });
    field.ariaLabel = `Rename ${name}`;
    field.addEventListener("keydown", (event) => {
      if (event.key === "Escape") field.value = name;
      if (event.key === "Enter" && !event.isComposing) {
        event.preventDefault(); // It must not also accept the guess.
        field.blur();
      }
    });
    field.addEventListener("change", async () => {
      if (!(await this.labeller.change("name_class", { number, name: field.value.trim() }))) field.value = name;
    });
    const bar = element("div", { className: "bar" }, counts.bar);
    const parts = [this.#box(number, name), swatch(color), field, counts.clicks, counts.points, bar];
    return element("div", { className: "entry" }, ...parts);
  }

  /** @type {(number: number, name: string) => HTMLElement} */
  #box(number, name) {
    const box = element("input", { type: "checkbox", checked: !this.#hidden.has(number), ariaLabel: `Show ${name}` });
    box.addEventListener("change", () => {
      if (box.checked) this.#hidden.delete(number);
      else this.#hidden.add(number);
      this.#hide();
    });
    return box;
  }

  #hide() {
    const numbers = this.labeller.status.classes.map((each) => each.number);
    this.stage.look.classes.hidden = new Set([...this.#hidden].map((number) => numbers.indexOf(number)));
    this.stage.redraw();
  }
}

/** @type {(properties: Partial<HTMLInputElement>) => HTMLInputElement} */
const nameField = (properties) => element("input", { type: "text", maxLength: 100, spellcheck: false, ...properties });
