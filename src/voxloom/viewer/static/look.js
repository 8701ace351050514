// How the points are shown, apart from where the camera is.

/** @import {TreeNode} from "./node.js" */
/** @import {Coloring, Slab, Vec3} from "./types.js" */

export class Look {
  /** @type {Coloring} */
  coloring = { attribute: "file", title: "", kind: "file", main: true };
  /** @type {{attribute: string, colors: Vec3[], hidden: Set<number>}} The hidden ones are indices, or -1 for none. */
  classes = { attribute: "", colors: [], hidden: new Set() };
  /** An attribute of classes that is drawn over the colouring. */
  overlay = "";
  /** An attribute that is 1 for selected points. */
  selection = "";
  /** @type {Map<string, string>} For attributes that change: they are fetched again when this does. */
  versions = new Map();
  /** @type {Vec3[]} */
  layerColors = [];
  /** @type {{node: TreeNode, color: Vec3, strength: number} | null} Points that are outlined, even behind others. */
  highlight = null;
  pointSize = 1;
  /** Whether points stay small, and do not grow to close the gaps between them. */
  fine = false;
  shading = true;

  /** The attribute for each of the shader's inputs, or "" where there is none. */
  get inputs() {
    const { kind, attribute } = this.coloring;
    return {
      position: "position",
      rgb: kind === "rgb" ? attribute : "",
      value: kind === "ramp" ? attribute : "",
      category: kind === "classes" || this.classes.hidden.size ? this.classes.attribute : "",
      overlay: this.overlay,
      selected: this.selection,
    };
  }

  /** The attributes that a node needs, with their versions. */
  get needs() {
    const names = Object.values(this.inputs).filter(Boolean);
    return new Map(names.map((name) => [name, this.versions.get(name) ?? ""]));
  }

  /**
   * A test of whether a node's point is drawn.
   * @type {(node: TreeNode, slab: Slab | null) => (place: number) => boolean}
   */
  shows(node, slab) {
    const [offsets, classes] = [node.floats("position") ?? [], node.floats(this.classes.attribute)];
    const [[x, y, z], low] = [slab?.normal ?? [0, 0, 0], node.info.low];
    const start = x * low[0] + y * low[1] + z * low[2];
    return (place) => {
      if (!node.info.region && this.classes.hidden.has(classes?.[place] ?? -1)) return false;
      const across = start + x * offsets[3 * place] + y * offsets[3 * place + 1] + z * offsets[3 * place + 2];
      return !slab || (across >= slab.low && across <= slab.high);
    };
  }

  /**
   * The least and the greatest size of a point in pixels, and its size in metres.
   * @type {(node: TreeNode, gap: number) => Vec3}
   */
  sizes(node, gap) {
    const most = this.fine ? 3 : 11;
    const least = Math.min(Math.max(2, 1.3 * gap), most, 6);
    return [least * this.pointSize, most * this.pointSize, 1.3 * node.info.grain * this.pointSize];
  }
}
