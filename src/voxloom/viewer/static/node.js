// One node of a file's octree, with the attributes that have been loaded for it.

/** @import {NodeInfo, NodeReply, Vec3} from "./types.js" */
/** @typedef {{bytes: Uint8Array, version: string, buffer: WebGLBuffer | null}} Attribute */

export class TreeNode {
  /** @type {Map<string, Attribute>} */
  attributes = new Map();
  /** @type {TreeNode[] | null} */
  children = null;
  loading = false;
  lastUsed = 0;

  /** @param {NodeInfo} info */
  constructor(info) {
    this.info = info;
    this.cost = info.triangles || info.points;
  }

  get loaded() {
    return this.attributes.has("position");
  }

  /** @param {string} name */
  floats(name) {
    const bytes = this.attributes.get(name)?.bytes;
    return bytes && new Float32Array(bytes.buffer);
  }

  get faces() {
    const bytes = this.attributes.get("faces")?.bytes;
    return bytes && new Uint32Array(bytes.buffer);
  }

  /** @type {(place: number) => Vec3} */
  position(place) {
    const [offsets, low] = [this.floats("position") ?? [], this.info.low];
    return [low[0] + offsets[3 * place], low[1] + offsets[3 * place + 1], low[2] + offsets[3 * place + 2]];
  }

  /**
   * The names of the attributes that it lacks, or has in another version.
   * @param {Map<string, string>} versions
   */
  missing(versions) {
    return [...versions.keys()].filter((name) => this.attributes.get(name)?.version !== versions.get(name));
  }

  /** @type {(reply: NodeReply, versions: Map<string, string>) => void} */
  receive({ info, arrays }, versions) {
    for (const [name, bytes] of arrays) {
      this.drop(name);
      this.attributes.set(name, { bytes, version: versions.get(name) ?? "", buffer: null });
    }
    this.children ??= info.children?.map((child) => new TreeNode(child)) ?? null;
  }

  /** @param {string} name */
  drop(name) {
    const buffer = this.attributes.get(name)?.buffer;
    if (buffer) unusedBuffers.push(buffer);
    this.attributes.delete(name);
  }

  unload() {
    for (const name of [...this.attributes.keys()]) this.drop(name);
  }
}

/** @type {WebGLBuffer[]} For the renderer to delete. */
export const unusedBuffers = [];
