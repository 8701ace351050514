// Where to look at a region from. One that shows through a wall seems to be a part of that wall.

/** @import {Question} from "./types.js" */
/** @typedef {{yaw: number, pitch: number}} Angles */

/** A region counts as hidden if more than this share of it is covered. */
export const HIDDEN = 0.4;

/**
 * The present angles, unless the region is hidden from there and a turn would help.
 * @type {(question: Question, present: Angles) => Angles}
 */
export function viewpoint({ views }, { yaw, pitch }) {
  /** @param {Angles} view */
  const turn = (view) => Math.acos(Math.cos(view.yaw - yaw)) + Math.abs(view.pitch - pitch);
  /** @param {Question["views"][number]} view A slant shows shapes better than a steep view. */
  const cost = (view) => view.covered + 0.04 * turn(view) + 0.2 * view.pitch;
  const [nearest] = views.toSorted((a, b) => turn(a) - turn(b));
  const [best] = views.toSorted((a, b) => cost(a) - cost(b));
  // A steep view that was taken for an earlier region's sake is given up again.
  const stays = nearest.covered <= HIDDEN && !(nearest.pitch === pitch && best.pitch < pitch);
  return stays || best === nearest ? { yaw, pitch } : { yaw: best.yaw, pitch: best.pitch };
}
