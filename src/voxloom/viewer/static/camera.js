// A camera that orbits a target and keeps z upright.

import { add, between, centre, clamp, corners, cross, distanceToBox, dot, extent, subtract } from "./vectors.js";

/** @import {Box, Pixel, Slab, Vec3} from "./types.js" */
/** @typedef {{target: Vec3, distance: number, yaw: number, pitch: number}} Pose Yaw 0 looks along y, and pitch down. */

const HALF_ANGLE = Math.PI / 8;
const DEPTH_RANGE = 200;
export const OBLIQUE = { yaw: 0.45, pitch: 0.65 };

export class Camera {
  /** @type {Pose} */
  pose = { target: [0, 0, 0], distance: 10, ...OBLIQUE };
  orthographic = false;
  width = 1;
  height = 1;

  /** In pixels. */
  get focal() {
    return Math.min(this.width, this.height) / 2 / Math.tan(HALF_ANGLE);
  }

  get axes() {
    return axesOf(this.pose);
  }

  get eye() {
    return add(this.pose.target, this.axes.forward, -this.pose.distance);
  }

  /** The least and the greatest depth that is drawn. */
  get depths() {
    const { distance } = this.pose;
    if (this.orthographic) return [distance * (1 - DEPTH_RANGE), distance * (1 + DEPTH_RANGE)];
    return [distance / DEPTH_RANGE, Infinity];
  }

  /** @param {number} depth */
  metresPerPixel(depth = this.pose.distance) {
    return (this.orthographic ? this.pose.distance : depth) / this.focal;
  }

  /**
   * The size of a pixel at the nearest part of a box.
   * @param {Box} box
   */
  metresPerPixelAt(box) {
    return this.metresPerPixel(Math.max(distanceToBox(box, this.eye), this.pose.distance / DEPTH_RANGE));
  }

  /** @param {Vec3} point */
  depthOf(point) {
    return dot(subtract(point, this.eye), this.axes.forward);
  }

  /**
   * @param {Vec3} point
   * @returns {Pixel | null} Nothing for a point behind the camera.
   */
  project(point) {
    const [{ right, up }, offset, depth] = [this.axes, subtract(point, this.eye), this.depthOf(point)];
    if (depth < this.depths[0]) return null;
    const size = this.metresPerPixel(depth);
    return [this.width / 2 + dot(offset, right) / size, this.height / 2 - dot(offset, up) / size];
  }

  /** @param {Pixel} pixel */
  unproject([x, y], depth = this.pose.distance) {
    const [{ right, up, forward }, size] = [this.axes, this.metresPerPixel(depth)];
    const ahead = add(this.eye, forward, depth);
    return add(add(ahead, right, (x - this.width / 2) * size), up, (this.height / 2 - y) * size);
  }

  /**
   * Slabs whose common part is what a rectangle of the view shows.
   * @returns {Slab[]}
   */
  frustum(left = 0, top = 0, right = this.width, bottom = this.height) {
    const [axes, eye, [near, far]] = [this.axes, this.eye, this.depths];
    /** @type {(axis: Vec3, sign: number, edge: number) => Slab} */
    const side = (axis, sign, edge) => {
      const inward = add([0, 0, 0], axis, sign);
      const slope = (sign * edge) / this.focal;
      if (this.orthographic)
        return { normal: inward, low: dot(eye, inward) + slope * this.pose.distance, high: Infinity };
      const normal = add(inward, axes.forward, -slope);
      return { normal, low: dot(eye, normal), high: Infinity };
    };
    return [
      { normal: axes.forward, low: dot(eye, axes.forward) + near, high: dot(eye, axes.forward) + far },
      side(axes.right, 1, left - this.width / 2),
      side(axes.right, -1, right - this.width / 2),
      side(axes.up, 1, this.height / 2 - bottom),
      side(axes.up, -1, this.height / 2 - top),
    ];
  }

  /** @type {(yaw: number, pitch: number) => void} */
  orbit(yaw, pitch) {
    const tilted = clamp(this.pose.pitch + pitch, -Math.PI / 2, Math.PI / 2);
    this.pose = { ...this.pose, yaw: this.pose.yaw + yaw, pitch: tilted };
  }

  /** @type {(x: number, y: number) => void} Drag the scene by some pixels. */
  pan(x, y) {
    this.pose = { ...this.pose, target: this.unproject([this.width / 2 - x, this.height / 2 - y]) };
  }

  /** @type {(factor: number, anchor?: Vec3) => void} The anchor stays where it is in the view. */
  zoom(factor, anchor = this.pose.target) {
    const distance = clamp(this.pose.distance * factor, 1e-9, 1e12);
    const target = between(anchor, this.pose.target, distance / this.pose.distance);
    this.pose = { ...this.pose, target, distance };
  }

  /**
   * Put the target at the depth of a point, without a change in the picture.
   * @param {Vec3} point
   */
  focus(point) {
    const depth = this.depthOf(point);
    const target = add(this.eye, this.axes.forward, depth);
    this.pose = { ...this.pose, target, distance: this.orthographic ? this.pose.distance : depth };
  }

  /**
   * The pose from which a box fills the view.
   * @param {Box} box
   * @param {{yaw: number, pitch: number}} angles
   * @returns {Pose}
   */
  framing(box, { yaw, pitch } = this.pose) {
    const [target, { right, up, forward }] = [centre(box), axesOf({ yaw, pitch })];
    const needs = corners(box).map((corner) => {
      const offset = subtract(corner, target);
      const share = Math.max(Math.abs(dot(offset, right)) / this.width, Math.abs(dot(offset, up)) / this.height);
      return 2.15 * share * this.focal - (this.orthographic ? 0 : dot(offset, forward));
    });
    return { target, distance: Math.max(...needs) || 1, yaw, pitch };
  }
}

/** @type {(box: Box, slabs: Slab[]) => boolean} */
export const touches = (box, slabs) =>
  slabs.every((slab) => {
    const [low, high] = extent(box, slab.normal);
    return high >= slab.low && low <= slab.high;
  });

/**
 * A pose on the way between two. It rises over long distances, so that one sees where one goes.
 * @type {(from: Pose, to: Pose, share: number) => Pose}
 */
export function onTheWay(from, to, share) {
  const eased = share * share * (3 - 2 * share);
  const turn = Math.atan2(Math.sin(to.yaw - from.yaw), Math.cos(to.yaw - from.yaw));
  const travel = Math.hypot(...subtract(to.target, from.target));
  const rise = Math.max(0, travel - Math.max(from.distance, to.distance)) * 2 * eased * (1 - eased);
  return {
    target: between(from.target, to.target, eased),
    distance: from.distance * (to.distance / from.distance) ** eased + rise,
    yaw: from.yaw + eased * turn,
    pitch: from.pitch + eased * (to.pitch - from.pitch),
  };
}

/** @param {{yaw: number, pitch: number}} angles */
export function axesOf({ yaw, pitch }) {
  /** @type {Vec3} */
  const forward = [Math.sin(yaw) * Math.cos(pitch), Math.cos(yaw) * Math.cos(pitch), -Math.sin(pitch)];
  /** @type {Vec3} */
  const right = [Math.cos(yaw), -Math.sin(yaw), 0];
  return { right, up: cross(right, forward), forward };
}
