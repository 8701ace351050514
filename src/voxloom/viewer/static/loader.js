// Fetching what the chosen nodes lack, and freeing those that have not been seen for longest.

/** @import {TreeNode} from "./node.js" */
/** @import {Source} from "./types.js" */

const MOST_REQUESTS = 2;
const MOST_NODES = 64;
/** Small enough that nothing else waits long for the server. */
const POINTS_IN_A_REQUEST = 100_000;
const MOST_BYTES = 400e6;
const RETRY_MILLISECONDS = 2000;

export class Loader {
  /** @type {Set<TreeNode>} */
  #held = new Set();
  #requests = 0;
  #turn = 0;

  /**
   * @param {Source} source
   * @param {() => void} onArrival
   * @param {(error: unknown) => void} onError
   */
  constructor(source, onArrival, onError) {
    this.source = source;
    this.onArrival = onArrival;
    this.onError = onError;
  }

  /**
   * Start to load what is needed first, and say whether anything is missing.
   * @param {TreeNode[]} wanted
   * @param {Map<string, string>} versions The attributes that are needed.
   */
  load(wanted, versions) {
    this.#turn += 1;
    for (const node of wanted) node.lastUsed = this.#turn;
    const lacking = wanted.filter((node) => node.missing(versions).length);
    const waiting = lacking.filter((node) => !node.loading);
    while (waiting.length && this.#requests < MOST_REQUESTS) {
      let points = 0;
      const count = waiting.findIndex((node) => (points += node.info.points) > POINTS_IN_A_REQUEST) + 1;
      void this.#fetch(waiting.splice(0, Math.min(count || Infinity, MOST_NODES)), versions);
    }
    return lacking.length > 0;
  }

  clear() {
    for (const node of this.#held) node.unload();
    this.#held.clear();
  }

  /** @param {string} name */
  forget(name) {
    for (const node of this.#held) node.drop(name);
  }

  /** @type {(nodes: TreeNode[], versions: Map<string, string>) => Promise<void>} */
  async #fetch(nodes, versions) {
    this.#requests += 1;
    for (const node of nodes) node.loading = true;
    try {
      const replies = await this.source.nodes(
        nodes.map((node) => {
          const { layer, number, region } = node.info;
          return { layer, number, region, attributes: node.missing(versions) };
        }),
      );
      nodes.forEach((node, place) => node.receive(replies[place], versions));
      for (const node of nodes) this.#held.add(node);
      this.#evict();
      this.onArrival();
    } catch (error) {
      this.onError(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
    for (const node of nodes) node.loading = false;
    this.#requests -= 1;
  }

  #evict() {
    let bytes = 0;
    for (const node of [...this.#held].sort((a, b) => b.lastUsed - a.lastUsed)) {
      for (const attribute of node.attributes.values()) bytes += attribute.bytes.length;
      if (bytes > MOST_BYTES && node.lastUsed < this.#turn) {
        node.unload();
        this.#held.delete(node);
      }
    }
  }
}
