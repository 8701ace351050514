// The editor's state, and all that changes it. Nothing is shown as done before the server has it on disk.

import { LostServer } from "../../../viewer/static/connection.js";
import { counted } from "../../../viewer/static/format.js";
import { messageOf } from "../../../viewer/static/notices.js";

/** @import {Connection} from "../../../viewer/static/connection.js" */
/** @import {Notices} from "../../../viewer/static/notices.js" */
/** @import {Action, Question, Status} from "./types.js" */

/** It sends the event `change`. */
export class Labeller extends EventTarget {
  /** @type {Question | null | undefined} Null when no region is left, and undefined while it is not known. */
  question = undefined;
  /** The scan that is shown. */
  scan = -1;
  /** `seen` is the version of the labels on which it was drawn, and `turn` rises with each stroke. */
  selection = { points: 0, seen: 0, turn: 0 };
  /** What came of the last action. */
  outcome = { text: "", failed: false };
  pending = 0;

  /** @type {(scan: number) => Promise<void>} */
  #openScan = async () => {};
  #queue = Promise.resolve();
  #strokes = 0;

  /**
   * @param {Connection} connection
   * @param {Notices} notices
   * @param {Status} status
   */
  constructor(connection, notices, status) {
    super();
    this.connection = connection;
    this.notices = notices;
    this.status = status;
  }

  /** Whether the scan that is shown is the question's. */
  get atQuestion() {
    return this.question?.node.layer === this.scan;
  }

  /** @param {(scan: number) => Promise<void>} openScan */
  start(openScan) {
    this.#openScan = openScan;
    this.notices.set("problem", this.status.problem ?? "");
    void this.ask();
    void this.connection.watch(
      (status) => this.#take(status),
      (error) => this.notices.report(error),
    );
  }

  /** @param {() => void} listener */
  onChange(listener) {
    this.addEventListener("change", listener);
    listener();
  }

  /** @param {number | null} number */
  classOf(number) {
    return this.status.classes.find((each) => each.number === number);
  }

  /** Fetch the question, and go to its scan. */
  ask() {
    return this.#enqueue(() => this.#ask(true));
  }

  /** @param {number} scan */
  visit(scan) {
    return this.#enqueue(() => this.#visit(scan));
  }

  accept() {
    const guess = this.question?.guess ?? null;
    if (this.selection.points || this.#strokes) this.#tell("Give the selection a class, or press Esc to drop it.");
    else if (guess === null && this.atQuestion) this.#tell("There is no guess to accept yet. Press a class's number.");
    else void this.#reply("answer", guess);
  }

  skip() {
    return this.#reply("skip", null);
  }

  /** @param {number} number For the selection if there is one, and otherwise for the region. */
  give(number) {
    return this.selection.points || this.#strokes ? this.labelSelection(number) : this.#reply("answer", number);
  }

  /** @param {number | null} number */
  labelSelection(number) {
    return this.#enqueue(async () => {
      const { points, seen } = this.selection;
      if (!points) return;
      try {
        await this.#save("label", { number, points, seen });
      } catch (error) {
        // Labels that someone else has changed now show, so a second try overrules them knowingly.
        await this.#refresh();
        this.selection.seen = this.status.version;
        throw error;
      }
      this.selection.points = 0;
      this.#tell(`Saved: ${this.#describe({ kind: "label", points, number: number ?? -1 })}`);
      await this.#ask(false);
    });
  }

  /** @param {"undo" | "redo"} direction */
  step(direction) {
    return this.#enqueue(async () => {
      /** @type {Action | null} */
      const action = await this.#save(direction, {});
      const verb = direction === "undo" ? "Undone" : "Redone";
      this.#tell(action ? `${verb}: ${this.#describe(action)}` : `There is nothing to ${direction}.`);
      await this.#ask(action !== null && action.kind !== "label");
    });
  }

  /** @param {{mode: string}} stroke */
  select(stroke) {
    const { scan, status } = this;
    this.#strokes += 1;
    return this.#enqueue(async () => {
      if (scan !== this.scan) return;
      const { points } = await this.connection.call("select", { ...stroke, scan });
      const continues = this.selection.points > 0 && stroke.mode !== "replace";
      this.selection = {
        points,
        seen: continues ? this.selection.seen : status.version,
        turn: this.selection.turn + 1,
      };
      this.#tell(points || stroke.mode === "remove" ? "" : "No point is under that stroke.");
    }).finally(() => (this.#strokes -= 1));
  }

  /** Says whether there was a selection. */
  deselect() {
    const had = this.selection.points > 0 || this.#strokes > 0;
    if (had) void this.#enqueue(() => this.#deselect());
    return had;
  }

  /**
   * Any other call that changes the status. It says whether it worked.
   * @type {(name: string, request?: object) => Promise<boolean>}
   */
  async change(name, request = {}) {
    let worked = false;
    await this.#enqueue(async () => {
      await this.connection.call(name, request);
      worked = true;
      this.notices.set("failure");
      await this.#refresh();
    });
    return worked;
  }

  /** @type {(name: "answer" | "skip", number: number | null) => Promise<void>} */
  #reply(name, number) {
    const [asked, wasShown] = [this.question, this.atQuestion];
    return this.#enqueue(async () => {
      // A key that was pressed for one region never goes to the next.
      if (this.question?.key !== asked?.key) return;
      if (!asked || !wasShown) return this.#ask(true);
      try {
        await this.#save(name, { region: asked.key, number });
        this.question = undefined;
        this.#tell(`Saved: ${this.#describe({ kind: name, points: asked.node.points, number: number ?? -1 })}`);
      } finally {
        await this.#ask(true); // After a failure too, since someone else may have answered.
      }
    });
  }

  /** @type {(name: string, request: object) => Promise<any>} */
  async #save(name, request) {
    try {
      const reply = await this.connection.call(name, request);
      this.notices.set("failure");
      return reply;
    } catch (error) {
      this.outcome = { text: error instanceof LostServer ? "Not known to be saved" : "Not saved", failed: true };
      throw error instanceof LostServer ? error : new Error(`Not saved. ${messageOf(error)}`);
    }
  }

  /** @param {boolean} follows Whether to leave another scan for the question's. */
  async #ask(follows) {
    const goes = follows || this.atQuestion;
    const [question] = await Promise.all([this.connection.call("question"), this.#refresh()]);
    if (question?.key !== this.question?.key && this.selection.points) await this.#deselect();
    if (goes) await this.#visit(question?.node.layer ?? Math.max(this.scan, 0));
    this.question = question;
  }

  /** @param {number} scan */
  async #visit(scan) {
    if (scan === this.scan) return;
    if (this.selection.points) await this.#deselect();
    await this.#openScan(scan);
    this.scan = scan;
  }

  async #deselect() {
    this.selection.points = 0;
    await this.connection.call("deselect");
  }

  async #refresh() {
    this.#take(await this.connection.call("status"));
  }

  /** @param {Status} status */
  #take(status) {
    if (status.version < this.status.version || JSON.stringify(status) === JSON.stringify(this.status)) return;
    if (status.problem !== this.status.problem) this.notices.set("problem", status.problem ?? "");
    this.status = status;
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Action} action */
  #describe({ kind, points, number }) {
    const name = this.classOf(number)?.name;
    if (kind === "label") return `${counted(points, "point")} ${name === undefined ? "erased" : `as ${name}`}`;
    return kind === "skip" ? "a skip" : (name ?? "");
  }

  /** @param {string} text */
  #tell(text) {
    this.outcome = { text, failed: false };
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Actions run one at a time, in the order in which they were asked for.
   * @param {() => Promise<void>} task
   */
  #enqueue(task) {
    /** @param {number} count */
    const add = (count) => {
      this.pending += count;
      this.dispatchEvent(new Event("change"));
    };
    add(1);
    this.#queue = this.#queue
      .then(task)
      .catch((error) => this.notices.report(error))
      .finally(() => add(-1));
    return this.#queue;
  }
}
