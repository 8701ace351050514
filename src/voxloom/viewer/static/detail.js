// Choosing the nodes to draw: the coarsest parts of the picture are refined first, while a budget lasts.

import { touches } from "./camera.js";

/** @import {Camera} from "./camera.js" */
/** @import {TreeNode} from "./node.js" */
/** @import {Slab} from "./types.js" */

/**
 * @typedef {object} Choice
 * @property {TreeNode[]} drawn
 * @property {TreeNode[]} wanted With those that are not loaded yet, the most needed first.
 * @property {number} gap The widest gap, in pixels, that more points would fill.
 * @property {boolean} whole Whether it is all that lies in view.
 */

const FINE_PIXELS = 1.5;
const FINE_TRIANGLE_PIXELS = 3;
/** So few points are all drawn, however small they are. */
const FEW = 150_000;

/** @type {(roots: TreeNode[], camera: Camera, slab: Slab | null, budget: number) => Choice} */
export function choose(roots, camera, slab, budget) {
  const slabs = [...camera.frustum(), ...(slab ? [slab] : [])];
  const inView = (/** @type {TreeNode[] | null} */ nodes) => nodes?.filter((node) => touches(node.info, slabs)) ?? [];
  /** @type {Choice} */
  const choice = { drawn: [], wanted: [], gap: 0, whole: true };
  /** @type {{gap: number, nodes: TreeNode[], replaces?: TreeNode}[]} Refinements, by rising gap. */
  const queue = [];
  /** @type {Set<TreeNode>} */
  const replaced = new Set();
  let spent = 0;

  /** @type {(parent: TreeNode, nodes: TreeNode[], replaces?: TreeNode) => void} */
  function offer(parent, nodes, replaces = undefined) {
    const pixels = parent.info.spacing / camera.metresPerPixelAt((replaces ?? nodes[0]).info);
    const gap = replaces ? (pixels * FINE_PIXELS) / FINE_TRIANGLE_PIXELS : pixels;
    queue.splice(queue.findLastIndex((each) => each.gap < gap) + 1, 0, { gap, nodes, replaces });
  }

  /** @param {TreeNode} node */
  function draw(node) {
    choice.drawn.push(node);
    const children = inView(node.children);
    // A mesh's children take its place, and a cloud's add to it.
    if (node.attributes.has("faces") && children.length) offer(node, children, node);
    else for (const child of children) offer(node, [child]);
  }

  for (const root of inView(roots)) queue.push({ gap: Infinity, nodes: [root] });
  for (let next = queue.pop(); next; next = queue.pop()) {
    const { gap, nodes, replaces } = next;
    spent += nodes.reduce((sum, node) => sum + node.cost, 0) - (replaces?.cost ?? 0);
    const stop = gap < Infinity && spent > (gap < FINE_PIXELS ? Math.min(FEW, budget) : budget);
    const ready = !stop && nodes.every((node) => node.loaded);
    if (!ready) {
      choice.whole = false;
      if (gap < Infinity && !replaces) choice.gap = Math.max(choice.gap, gap);
    }
    if (stop) break;
    choice.wanted.push(...nodes);
    if (ready && replaces) replaced.add(replaces);
    if (ready) nodes.forEach(draw);
  }
  choice.drawn = choice.drawn.filter((node) => !replaced.has(node));
  return choice;
}
