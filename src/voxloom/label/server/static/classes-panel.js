// The legend of classes: how much of each is labelled, and hiding, renaming and adding them.

import { button, element, fill, section, swatch } from "../../../viewer/static/dom.js";
import { brief, counted, percent, whole } from "../../../viewer/static/format.js";
import { NO_COLOR, cssColor } from "../../../viewer/static/ramps.js";

/** @import {Workspace} from "../../../viewer/static/workspace.js" */
/** @import {Labeller} from "./labeller.js" */
/** @import {LabelClass} from "./types.js" */

const ADD = "Add a class";
const ADD_MORE = "Another, or Esc to go on";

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
    const name = nameField({ placeholder: ADD, ariaLabel: ADD, className: "grow" });
    const adding = element(
      "div",
      { className: "row" },
      name,
      button({}, () => this.#add(name), "Add"),
    );
    name.addEventListener("blur", () => (name.placeholder = ADD));
    name.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) {
        event.preventDefault(); // It must not also accept the guess.
        if (name.value) void this.#add(name);
        else name.blur();
      }
      // After a class is added, a digit is an answer again.
      if (name.placeholder === ADD_MORE && !name.value && /^\d$/.test(event.key)) name.blur();
    });
    this.element = section("Classes", this.#rows, adding);
    this.element.firstElementChild?.append(element("small", {}, "labels"), element("small", {}, "points"));
    keys.add("Answers", { keys: ["N"], title: "Add a class", run: () => name.focus() });
    labeller.onChange(() => this.#update());
  }

  /**
   * The field keeps the focus, or else the letters of a second name would act as commands.
   * @param {HTMLInputElement} field
   */
  async #add(field) {
    const name = field.value.trim();
    field.focus();
    if (!name) return;
    Object.assign(field, { value: "", placeholder: ADD_MORE });
    if (!(await this.labeller.change("name_class", { name }))) field.value ||= name;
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
