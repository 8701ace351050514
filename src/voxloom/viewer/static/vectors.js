// Vectors and boxes, in double precision.

/** @import {Box, Vec3} from "./types.js" */

/** @type {(a: Vec3, b: Vec3, times?: number) => Vec3} */
export const add = (a, b, times = 1) => [a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]];

/** @type {(a: Vec3, b: Vec3) => Vec3} */
export const subtract = (a, b) => add(a, b, -1);

/** @type {(a: Vec3, b: Vec3, share: number) => Vec3} */
export const between = (a, b, share) => add(a, subtract(b, a), share);

/** @type {(a: Vec3, b: Vec3) => number} */
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** @type {(a: Vec3, b: Vec3) => Vec3} */
export const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

/** @type {(a: Vec3, b: Vec3) => number} */
export const distance = (a, b) => Math.hypot(...subtract(a, b));

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @type {(box: Box) => Vec3} */
export const centre = (box) => between(box.low, box.high, 0.5);

/** @type {(box: Box) => number} */
export const radius = (box) => distance(box.low, box.high) / 2;

/**
 * The least and the greatest product of a direction with the points of a box.
 * @param {Box} box
 * @param {Vec3} direction
 */
export function extent(box, direction) {
  const sides = subtract(box.high, box.low);
  const half = sides.reduce((sum, side, axis) => sum + Math.abs(side * direction[axis]), 0) / 2;
  const middle = dot(centre(box), direction);
  return [middle - half, middle + half];
}

/** @type {(box: Box, point: Vec3) => number} */
export const distanceToBox = (box, point) =>
  Math.hypot(...point.map((value, axis) => value - clamp(value, box.low[axis], box.high[axis])));

/** @type {(box: Box) => Vec3[]} */
export const corners = ({ low, high }) =>
  [0, 1, 2, 3, 4, 5, 6, 7].map((bits) => [
    (bits & 1 ? high : low)[0],
    (bits & 2 ? high : low)[1],
    (bits & 4 ? high : low)[2],
  ]);
