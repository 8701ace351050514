// What the server sends. Positions are in metres, with z up.

/** @typedef {[number, number, number]} Vec3 */
/** @typedef {[number, number]} Pixel In CSS pixels from the top left of the 3D view. */
/** @typedef {{low: Vec3, high: Vec3}} Box */
/** @typedef {{normal: Vec3, low: number, high: number}} Slab The points whose product with `normal` is in a range. */

/**
 * @typedef {object} NodeInfo
 * @property {number} layer
 * @property {number} number
 * @property {Vec3} low
 * @property {Vec3} high
 * @property {number} points
 * @property {number} triangles
 * @property {number} spacing The distance between points, down to this node.
 * @property {number} grain The distance between all the points there.
 * @property {string} [region] The key of the region, if this is one and no node of a file.
 * @property {NodeInfo[]} [children]
 */

/** @typedef {{layer: number, number: number, region?: string, attributes: string[]}} NodeRequest */
/** @typedef {{info: NodeInfo, arrays: Map<string, Uint8Array>}} NodeReply */
/** @typedef {{name: string, points: number, triangles: number, core: Box, root: NodeInfo | null}} LayerInfo */
/** @typedef {{name: string, points: number, color: Vec3}} ClassInfo */

/**
 * @typedef {object} Coloring
 * @property {string} attribute
 * @property {string} title
 * @property {"rgb" | "height" | "ramp" | "classes" | "file"} kind
 * @property {boolean} main Whether it has a button of its own.
 * @property {[number, number]} [range]
 * @property {number} [offset] What was subtracted from the attribute's values.
 * @property {string} [ramp] The name of its ramp.
 * @property {ClassInfo[]} [classes]
 */

/**
 * @typedef {object} SceneInfo
 * @property {string} title
 * @property {LayerInfo[]} layers
 * @property {Box} home
 * @property {{name: string, metres: number}} unit That of the files' heights.
 * @property {Coloring[]} colorings
 * @property {string} start The attribute to colour by at first.
 * @property {Vec3[]} layerColors
 * @property {string[]} notes
 */

/** @typedef {{file: string, row?: number, position: Vec3, fields: [string, string][]}} PointInfo */

/**
 * @typedef {object} Source A server, or the page's own content.
 * @property {(requests: NodeRequest[]) => Promise<NodeReply[]>} nodes
 * @property {(node: NodeInfo, place: number) => Promise<PointInfo>} point
 */

export {};
