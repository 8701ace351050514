// What the page has to tell: a banner for failures, which stays, and a word in the middle of the view.

import { LostServer } from "./connection.js";
import { button, element, fill } from "./dom.js";

export class Notices {
  /** @type {Map<string, HTMLElement>} */
  #shown = new Map();
  element = element("div", { className: "notices", role: "alert" });

  /**
   * Show a message in place of the last one on its subject, or with no text, take that away.
   * @type {(subject: string, text?: string) => void}
   */
  set(subject, text = "") {
    if ((this.#shown.get(subject)?.firstChild?.textContent ?? "") === text) return;
    this.#shown.delete(subject);
    const dismiss = subject !== "server" && button({ ariaLabel: "Dismiss" }, () => this.set(subject), "×");
    if (text) this.#shown.set(subject, element("div", {}, element("span", {}, text), dismiss));
    fill(this.element, ...this.#shown.values());
  }

  /** @param {unknown} error */
  report(error) {
    if (!(error instanceof LostServer)) this.set("failure", messageOf(error));
  }
}

/** @type {(error: unknown) => string} */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Start a page, or else fill it with the reason why it cannot start.
 * @param {() => Promise<void>} start
 */
export function startPage(start) {
  start().catch((error) => {
    const reason = [element("h1", {}, "This page cannot start"), element("p", {}, messageOf(error))];
    fill(document.body, element("div", { className: "fatal", role: "alert" }, ...reason));
  });
}
