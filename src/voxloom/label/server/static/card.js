// The card at the foot of the view: the question, the classes to answer with, and what was saved.

import { button, element, fill, keycap, swatch } from "../../../viewer/static/dom.js";
import { counted, percent } from "../../../viewer/static/format.js";
import { CLASS_KEYS, keysOf } from "./class-keys.js";
import { HIDDEN } from "./viewpoint.js";

/** @import {Child} from "../../../viewer/static/dom.js" */
/** @import {Workspace} from "../../../viewer/static/workspace.js" */
/** @import {Labeller} from "./labeller.js" */

export class Card {
  #title = element("div", { className: "title", ariaLive: "polite" });
  #outcome = element("div", { className: "outcome", role: "status" });
  #answers = element("div", { className: "answers" });
  #classesShown = "";

  /**
   * @param {Workspace} workspace
   * @param {Labeller} labeller
   */
  constructor({ keys }, labeller) {
    this.labeller = labeller;
    this.buttons = {
      accept: button({ className: "primary" }, () => labeller.accept(), "Accept", keycap("Enter")),
      ask: button({ className: "primary" }, () => labeller.ask(), "Go to the question", keycap("R")),
      skip: button({}, () => labeller.skip(), "Skip", keycap("S")),
      erase: button({}, () => labeller.labelSelection(null), "Erase labels", keycap("Del")),
      drop: button({}, () => labeller.deselect(), "Cancel", keycap("Esc")),
      undo: button({}, () => labeller.step("undo"), "Undo", keycap("Z")),
      redo: button({}, () => labeller.step("redo"), "Redo", keycap("Y")),
    };
    const actions = element("div", { className: "actions" }, ...Object.values(this.buttons), this.#outcome);
    this.element = element("div", { className: "card panel" }, this.#title, this.#answers, actions);
    keys.add(
      "Answers",
      { keys: ["Enter", "Space"], title: "Accept the guess", run: () => labeller.accept() },
      { keys: CLASS_KEYS, shown: "0 to 9", title: "Give a class; Shift for ten more", run: (key) => this.#give(key) },
      { keys: ["S"], title: "Skip the region", run: () => labeller.skip() },
      { keys: ["Z", "Ctrl+Z"], title: "Undo", run: () => labeller.step("undo") },
      { keys: ["Y", "Ctrl+Y", "Ctrl+Shift+Z"], shown: "Y", title: "Redo", run: () => labeller.step("redo") },
    );
    labeller.onChange(() => this.#update());
  }

  /** @param {string} pressed */
  #give(pressed) {
    const [number] = [...keysOf(this.labeller.status.classes)].find(([, key]) => key === pressed) ?? [];
    if (number !== undefined) void this.labeller.give(number);
  }

  #update() {
    const [{ question, atQuestion, selection, status, outcome, pending }, { buttons }] = [this.labeller, this];
    this.element.ariaBusy = String(pending > 0);
    this.element.dataset.region = atQuestion ? question?.key : "";
    this.#outcome.textContent = outcome.text;
    this.#outcome.title = outcome.text;
    this.#outcome.classList.toggle("failed", outcome.failed);
    buttons.undo.disabled = !status.canUndo;
    buttons.redo.disabled = !status.canRedo;
    this.#showClasses();
    // Between two questions the card stays as it is, and the styles show that it waits if that takes long.
    if (question === undefined && pending && this.labeller.scan >= 0) return;
    const [selecting, asking] = [selection.points > 0, atQuestion && !selection.points];
    buttons.accept.hidden = buttons.skip.hidden = !asking;
    buttons.accept.disabled = !this.labeller.classOf(question?.guess ?? null);
    buttons.erase.hidden = buttons.drop.hidden = !selecting;
    buttons.ask.hidden = selecting || atQuestion || question === null || pending > 0;
    this.#answers.hidden = !(selecting || asking) || !status.classes.length;
    fill(this.#title, ...this.#words(), element("i", { className: "spinner" }));
  }

  /** @returns {Child[]} */
  #words() {
    const { question, atQuestion, selection, status, pending } = this.labeller;
    /** @type {(note: string, ...main: Child[]) => Child[]} */
    const worded = (note, ...main) => [element("strong", {}, ...main), element("span", { className: "soft" }, note)];
    if (question === undefined && pending) return worded("The scans are being cut into regions.", "One moment");
    if (question === undefined) return worded("See the message above.", "The next question could not be loaded");
    if (!status.classes.length) return worded("Name what you want to tell apart, on the right.", "Add your classes");
    if (selection.points) return worded("Give them a class.", `${counted(selection.points, "point")} selected`);
    if (!question) return worded("The lasso and the brush still correct any place.", "No region is left to ask about");
    if (!atQuestion) return worded("The lasso and the brush label any place here.", "The question is in another scan");
    const guess = this.labeller.classOf(question.guess);
    const isCovered = question.views.every((view) => view.covered > HIDDEN);
    const size = counted(question.node.points, "point") + (isCovered ? " under others: X cuts those away" : "");
    if (!guess) return worded(size, "What is the outlined region?");
    const sureness = question.confidence === null ? "" : `${percent(question.confidence)} sure · `;
    return worded(sureness + size, "Is this ", swatch(guess.color), guess.name, "?");
  }

  #showClasses() {
    const { classes } = this.labeller.status;
    const shown = JSON.stringify(classes.map(({ number, name, color }) => [number, name, color]));
    if (shown === this.#classesShown) return;
    this.#classesShown = shown;
    const keys = keysOf(classes);
    const buttons = classes.map(({ number, name, color }) => {
      const key = keys.get(number);
      const parts = [key && keycap(key.replace("Shift+", "⇧")), swatch(color), element("span", {}, name)];
      return button({ title: name }, () => this.labeller.give(number), ...parts);
    });
    fill(this.#answers, ...buttons);
  }
}
