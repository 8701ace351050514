// Finding what is drawn under a pixel, and the range of the values in view.

import { touches } from "./camera.js";
import { add, clamp, cross, distance, dot, subtract } from "./vectors.js";

/** @import {TreeNode} from "./node.js" */
/** @import {Frame} from "./renderer.js" */
/** @import {Pixel, Vec3} from "./types.js" */
/**
 * @typedef {object} Hit
 * @property {TreeNode} node
 * @property {number} place The point, or the nearest corner of the triangle.
 * @property {Vec3} position
 * @property {number} miss Pixels between the cursor and the edge of the point.
 * @property {number} depth
 */

const REACH_PIXELS = 10;

/**
 * The nearest thing that covers a pixel, or else the point that is closest to it.
 * @type {(frame: Frame, pixel: Pixel, nodes?: TreeNode[]) => Hit | null}
 */
export function pick(frame, [x, y], nodes = frame.choice.drawn) {
  const slabs = frame.camera.frustum(x - REACH_PIXELS, y - REACH_PIXELS, x + REACH_PIXELS, y + REACH_PIXELS);
  const hits = nodes
    .filter((node) => node.loaded && touches(node.info, slabs))
    .flatMap((node) => (node.faces ? triangleHits : pointHits)(frame, node, [x, y]));
  return hits.sort((a, b) => a.miss - b.miss || a.depth - b.depth)[0] ?? null;
}

/** @type {(frame: Frame, node: TreeNode, pixel: Pixel) => Hit[]} */
function pointHits({ camera, look, slab, choice }, node, pixel) {
  const [offsets, shown] = [node.floats("position") ?? [], look.shows(node, slab)];
  const [{ right, up, forward }, [near]] = [camera.axes, camera.depths];
  const corner = subtract(node.info.low, camera.eye);
  const [least, most, metres] = look.sizes(node, choice.gap);
  const [wantedX, wantedY] = [pixel[0] - camera.width / 2, camera.height / 2 - pixel[1]];
  const [{ focal, orthographic }, range] = [camera, camera.pose.distance];
  /** @type {Hit[]} */
  const hits = [];
  for (let place = 0; place < node.info.points; place++) {
    const x = corner[0] + offsets[3 * place];
    const y = corner[1] + offsets[3 * place + 1];
    const z = corner[2] + offsets[3 * place + 2];
    const depth = x * forward[0] + y * forward[1] + z * forward[2];
    const scale = focal / (orthographic ? range : depth);
    const across = (x * right[0] + y * right[1] + z * right[2]) * scale - wantedX;
    if (depth < near || Math.abs(across) > REACH_PIXELS) continue;
    const away = Math.hypot(across, (x * up[0] + y * up[1] + z * up[2]) * scale - wantedY);
    if (away > REACH_PIXELS || !shown(place)) continue;
    const miss = Math.max(0, away - clamp(metres * scale, least, most) / 2 - 0.5);
    hits.push({ node, place, position: node.position(place), miss, depth });
  }
  return hits;
}

/**
 * By the test of Möller and Trumbore.
 * @type {(frame: Frame, node: TreeNode, pixel: Pixel) => Hit[]}
 */
function triangleHits({ camera, look, slab }, node, pixel) {
  const [faces, offsets] = [node.faces ?? [], node.floats("position") ?? []];
  const [shown, start] = [look.shows(node, null), camera.unproject(pixel, 0)];
  const [origin, ray] = [subtract(start, node.info.low), subtract(camera.unproject(pixel), start)];
  /** @type {(place: number) => Vec3} */
  const vertex = (place) => [offsets[3 * place], offsets[3 * place + 1], offsets[3 * place + 2]];
  /** @type {Hit[]} */
  const hits = [];
  for (let first = 0; first < faces.length; first += 3) {
    const corner = vertex(faces[first]);
    const side = subtract(vertex(faces[first + 1]), corner);
    const otherSide = subtract(vertex(faces[first + 2]), corner);
    const [normal, offset] = [cross(ray, otherSide), subtract(origin, corner)];
    const u = dot(offset, normal) / dot(side, normal);
    if (!(u >= 0 && u <= 1)) continue;
    const v = dot(ray, cross(offset, side)) / dot(side, normal);
    if (!(v >= 0 && u + v <= 1)) continue;
    const position = add(node.info.low, add(add(corner, side, u), otherSide, v));
    const away = (/** @type {number} */ place) => distance(node.position(place), position);
    const [place] = [faces[first], faces[first + 1], faces[first + 2]].sort((a, b) => away(a) - away(b));
    const [depth, across] = [camera.depthOf(position), slab ? dot(position, slab.normal) : 0];
    if (depth < camera.depths[0] || !shown(place) || (slab && (across < slab.low || across > slab.high))) continue;
    hits.push({ node, place, position, miss: 0, depth });
  }
  return hits;
}

/**
 * The range that holds nearly all the heights, or the values of an attribute, that are in view.
 * @type {(frame: Frame, attribute: string) => [number, number] | null}
 */
export function rangeInView({ camera, look, slab, choice }, attribute) {
  const slabs = camera.frustum();
  const stride = Math.ceil(choice.drawn.reduce((sum, node) => sum + node.info.points, 0) / 30_000);
  const values = [];
  for (const node of choice.drawn) {
    const [shown, own] = [look.shows(node, slab), node.floats(attribute)];
    for (let place = 0; place < node.info.points; place += stride) {
      const position = node.position(place);
      if (!shown(place) || slabs.some((each) => dot(position, each.normal) < each.low)) continue;
      values.push(attribute === "height" ? position[2] : (own?.[place] ?? NaN));
    }
  }
  const sorted = Float64Array.from(values.filter(Number.isFinite)).sort();
  if (!sorted.length) return null;
  return [sorted[Math.floor(0.01 * sorted.length)], sorted[Math.floor(0.99 * sorted.length)]];
}
