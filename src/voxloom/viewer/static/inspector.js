// Picking points: one shows its fields, and two their distance.

import { button, element, fill } from "./dom.js";
import { line, ring, words } from "./drawing.js";
import { precise, unitSymbol, whole } from "./format.js";
import { pick } from "./picking.js";
import { between, subtract } from "./vectors.js";

/** @import {Pixel, PointInfo, Source} from "./types.js" */
/** @import {Workspace} from "./workspace.js" */

const MARK = "#ffe14d";

export class Inspector {
  /** @type {PointInfo[]} */
  #points = [];
  /** It rises at each clearing, so that a late reply is dropped. */
  #turn = 0;
  element = element("aside", { className: "inspector panel", ariaLabel: "Picked point", hidden: true });

  /**
   * @param {Workspace} workspace
   * @param {Source} source
   */
  constructor(workspace, source) {
    this.workspace = workspace;
    this.source = source;
    workspace.pointer.onClick = (pixel) => this.#pick(pixel).catch(workspace.stage.onError);
    workspace.stage.flat.addEventListener("dblclick", () => this.clear());
    workspace.stage.painters.push((context) => this.#paint(context));
  }

  /** Says whether there was anything to clear. */
  clear() {
    const had = this.#points.length > 0;
    this.#turn += 1;
    this.#show([]);
    return had;
  }

  /** @param {Pixel} pixel */
  async #pick(pixel) {
    const [hit, turn] = [pick(this.workspace.stage.frame, pixel), this.#turn];
    if (!hit) return void this.clear();
    const point = await this.source.point(hit.node.info, hit.place);
    if (turn === this.#turn) this.#show(this.#points.length === 1 ? [this.#points[0], point] : [point]);
  }

  /** @param {PointInfo[]} points */
  #show(points) {
    const [first, last] = [points[0], points[points.length - 1]];
    this.#points = points;
    this.element.hidden = !last;
    this.workspace.stage.repaint();
    if (!last) return;
    /** @type {[string, string][]} */
    const origin = last.row === undefined ? [] : [["row", whole(last.row)]];
    fill(
      this.element,
      button({ className: "close", ariaLabel: "Clear the picked points" }, () => this.clear(), "×"),
      ...(points.length > 1 ? [element("h2", {}, "Distance"), table(this.#distances(first, last))] : []),
      element("h2", {}, points.length > 1 ? "Second point" : "Point"),
      points.length === 1 && element("p", { className: "soft" }, "Click another for the distance."),
      table([...last.fields, ["file", last.file], ...origin]),
    );
  }

  /** @type {(from: PointInfo, to: PointInfo) => [string, string][]} */
  #distances(from, to) {
    const [x, y, z] = subtract(to.position, from.position);
    return [
      ["direct", this.#length(Math.hypot(x, y, z))],
      ["horizontal", this.#length(Math.hypot(x, y))],
      ["vertical", this.#length(z)],
      ["slope", `${((Math.atan2(z, Math.hypot(x, y)) * 180) / Math.PI).toFixed(1)}°`],
    ];
  }

  /** @param {number} metres */
  #length(metres) {
    const { unit } = this.workspace;
    const own = unit.metres === 1 ? "" : ` (${precise(metres / unit.metres)} ${unitSymbol(unit.name)})`;
    return `${precise(metres)} m${own}`;
  }

  /** @param {CanvasRenderingContext2D} context */
  #paint(context) {
    const { camera } = this.workspace.stage;
    const positions = this.#points.map((point) => point.position);
    const pixels = positions.map((position) => camera.project(position)).filter((pixel) => pixel !== null);
    if (pixels.length === 2) line(context, pixels, MARK);
    for (const pixel of pixels) ring(context, pixel, 6, MARK);
    const middle = pixels.length === 2 && camera.project(between(positions[0], positions[1], 0.5));
    if (!middle) return;
    words(context, this.#length(Math.hypot(...subtract(positions[0], positions[1]))), [middle[0], middle[1] - 12]);
  }
}

/** @type {(rows: [string, string][]) => HTMLElement} */
const table = (rows) =>
  element(
    "dl",
    {},
    ...rows.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))),
  );
