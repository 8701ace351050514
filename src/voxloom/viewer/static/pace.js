// How much the device draws in the time that a frame may take, judged from the frames so far.

import { clamp } from "./vectors.js";

/** The time for a frame, and the least and the most points in it. */
const DRAFT = { milliseconds: 40, least: 40_000, most: 3_000_000 };
const FULL = { milliseconds: 400, least: 400_000, most: 6_000_000 };
/** On a slow device, a draft has at most so many pixels. */
const DRAFT_PIXELS = 200_000;

export class Pace {
  lastMilliseconds = 0;
  #pointsPerMillisecond = 1500;

  get draft() {
    return clamp(this.#pointsPerMillisecond * DRAFT.milliseconds, DRAFT.least, DRAFT.most);
  }

  get full() {
    return clamp(this.#pointsPerMillisecond * FULL.milliseconds, FULL.least, FULL.most);
  }

  /** Whether even the least draft takes too long, as it does without a GPU. */
  get isSlow() {
    return this.draft === DRAFT.least;
  }

  /** @type {(view: {width: number, height: number}, isDraft: boolean) => number} Pixels drawn for each of the page's. */
  ratio({ width, height }, isDraft) {
    if (!this.isSlow) return Math.min(devicePixelRatio, 2);
    return isDraft ? Math.min(1, Math.sqrt(DRAFT_PIXELS / (width * height))) : 1;
  }

  /** @type {(points: number, milliseconds: number) => void} */
  note(points, milliseconds) {
    const speed = Math.max(points, DRAFT.least) / Math.max(milliseconds, 4);
    this.#pointsPerMillisecond = Math.sqrt(this.#pointsPerMillisecond * speed);
    this.lastMilliseconds = milliseconds;
  }
}
