// Talking to the server, and noticing when it is gone.

/** @import {NodeInfo, NodeReply, NodeRequest, PointInfo} from "./types.js" */

const POLL_MILLISECONDS = 500;
const PATIENCE_MILLISECONDS = 8000;

/** The server did not reply, so it is not known whether it did what was asked. */
export class LostServer extends Error {}

export class Connection {
  lost = false;

  /**
   * @param {(lost: boolean) => void} onChange
   * @param {object} common Sent with every request.
   */
  constructor(onChange, common = {}) {
    this.onChange = onChange;
    this.common = common;
  }

  /** @type {(name: string, request?: object, signal?: AbortSignal) => Promise<any>} */
  async call(name, request = {}, signal = undefined) {
    return JSON.parse(new TextDecoder().decode(await this.#post(name, request, signal)));
  }

  /** @param {NodeRequest[]} nodes */
  async nodes(nodes) {
    return unpack(await this.#post("nodes", { nodes }));
  }

  /** @type {(node: NodeInfo, place: number) => Promise<PointInfo>} */
  point({ layer, number }, place) {
    return this.call("point", { layer, number, place });
  }

  /**
   * Ask for the server's status for as long as the page is open.
   * @param {(status: any) => void} onStatus
   * @param {(error: unknown) => void} onError
   */
  async watch(onStatus, onError) {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      await this.call("status", {}, AbortSignal.timeout(PATIENCE_MILLISECONDS)).then(onStatus).catch(onError);
    }
  }

  /** @type {(name: string, request: object, signal?: AbortSignal) => Promise<ArrayBuffer>} */
  async #post(name, request, signal = undefined) {
    const body = JSON.stringify({ ...this.common, ...request });
    const reply = await fetch(`api/${name}`, { method: "POST", body, signal })
      .then(async (response) => ({ status: response.status, content: await response.arrayBuffer() }))
      .catch(() => null);
    // A server that refuses the token is another one, on the same port.
    const lost = !reply || reply.status === 403;
    if (lost !== this.lost) this.onChange((this.lost = lost));
    if (lost) throw new LostServer("The server does not answer.");
    if (reply.status !== 200) throw new Error(new TextDecoder().decode(reply.content));
    return reply.content;
  }
}

/**
 * Nodes, from the length of a JSON header, that header, and the arrays that it lists.
 * @param {ArrayBuffer} content
 * @returns {NodeReply[]}
 */
export function unpack(content) {
  const length = new DataView(content).getUint32(0, true);
  /** @type {(NodeInfo & {sizes: [string, number][]})[]} */
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(content, 4, length)));
  let start = 4 + length;
  return header.map((info) => {
    const arrays = new Map();
    for (const [name, size] of info.sizes) {
      arrays.set(name, new Uint8Array(content.slice(start, start + size))); // A copy, so that each is freed alone.
      start += size;
    }
    return { info, arrays };
  });
}
