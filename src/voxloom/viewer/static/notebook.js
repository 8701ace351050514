// The page of `voxloom.view`, which holds its own data.

import { unpack } from "./connection.js";
import { rounded } from "./format.js";
import { TreeNode } from "./node.js";
import { Notices, startPage } from "./notices.js";
import { dot } from "./vectors.js";
import { showViewer } from "./viewer.js";

/** @import {Coloring, NodeReply, SceneInfo, Source, Vec3} from "./types.js" */

startPage(async () => {
  /** @type {{scene: SceneInfo, nodes: string, fileFromWorld: Vec3[][]}} */
  const { scene, nodes, fileFromWorld } = JSON.parse(document.getElementById("content")?.textContent ?? "");
  const text = atob(nodes);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  const replies = new Map(unpack(bytes.buffer).map((reply) => [`${reply.info.layer} ${reply.info.number}`, reply]));
  /** @type {(node: {layer: number, number: number}) => NodeReply} */
  const find = ({ layer, number }) => /** @type {NodeReply} */ (replies.get(`${layer} ${number}`));

  /** @type {Source} */
  const source = {
    nodes: async (requests) => requests.map(find),
    async point(info, place) {
      const node = new TreeNode(info);
      node.receive(find(info), new Map());
      const position = node.position(place);
      // Offsets are float32, so digits beyond a millionth of the node's size would be noise.
      const size = Math.max(...info.high.map((end, axis) => end - info.low[axis]));
      /** @type {[string, string][]} */
      const fields = fileFromWorld[info.layer].map((row, axis) => [
        "xyz"[axis],
        String(rounded(dot(row, position), 1e-4 * size * Math.hypot(...row))),
      ]);
      for (const coloring of scene.colorings) {
        if (node.attributes.has(coloring.attribute)) fields.push([coloring.title, valueOf(node, place, coloring)]);
      }
      return { file: scene.layers[info.layer].name, position, fields };
    },
  };
  showViewer(scene, source, new Notices());
});

/** @type {(node: TreeNode, place: number, coloring: Coloring) => string} */
function valueOf(node, place, { attribute, kind, classes, offset = 0 }) {
  if (kind === "rgb")
    return (
      node.attributes
        .get(attribute)
        ?.bytes.slice(4 * place, 4 * place + 3)
        .join(", ") ?? ""
    );
  const value = node.floats(attribute)?.[place] ?? NaN;
  if (classes) return classes[value]?.name ?? "none";
  return String(value ? rounded(value + offset, 1e-4 * Math.abs(value)) : value + offset);
}
