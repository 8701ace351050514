// The lasso and the brush. They describe a stroke, and the server finds every point under it.

import { checkbox, element } from "../../../viewer/static/dom.js";
import { line, ring } from "../../../viewer/static/drawing.js";
import { pick } from "../../../viewer/static/picking.js";
import { apart } from "../../../viewer/static/pointer.js";
import { add, clamp } from "../../../viewer/static/vectors.js";

/** @import {Camera} from "../../../viewer/static/camera.js" */
/** @import {Tool} from "../../../viewer/static/pointer.js" */
/** @import {Pixel, Slab} from "../../../viewer/static/types.js" */
/** @import {Workspace} from "../../../viewer/static/workspace.js" */
/** @import {Labeller} from "./labeller.js" */

const MOST_CORNERS = 5000;
const MOST_BALLS = 600;
const INK = "#ff4dd9";

export class SelectionTools {
  #radius = 18;
  #keepsToRegion = true;

  /** @type {Tool} */
  lasso = {
    name: "Lasso",
    hint: "Draw round points, at any depth. Shift adds, and Alt removes.",
    finish: (path, event) => this.#finishLasso(path, event),
  };
  /** @type {Tool} */
  brush = {
    name: "Brush",
    hint: "Paint over a surface. Alt removes, and [ and ] set the size.",
    finish: (path, event) => this.#finishBrush(path, event),
  };

  /**
   * @param {Workspace} workspace
   * @param {Labeller} labeller
   */
  constructor(workspace, labeller) {
    this.workspace = workspace;
    this.labeller = labeller;
    workspace.addTool(this.lasso, "L", "Select with a lasso");
    workspace.addTool(this.brush, "B", "Select with a brush");
    workspace.keys.add(
      "Tools",
      { keys: ["[", "]"], title: "A smaller or larger brush", repeats: true, run: (key) => this.#resize(key) },
      {
        keys: ["Delete", "Backspace"],
        title: "Erase the selection's labels",
        run: () => labeller.labelSelection(null),
      },
      { keys: ["Esc"], title: "Drop the selection, the tool or the profile" },
    );
    workspace.keys.escapes.splice(1, 0, () => labeller.deselect());
    const keeps = checkbox(
      "A stroke that touches the region stays inside it",
      true,
      (on) => (this.#keepsToRegion = on),
    );
    workspace.strips.append(element("div", { className: "strip panel selecting" }, keeps));
    workspace.stage.painters.push((context) => this.#paint(context));
  }

  /** @param {string} key */
  #resize(key) {
    this.#radius = clamp(this.#radius * (key === "]" ? 1.25 : 0.8), 3, 200);
    this.workspace.stage.repaint();
  }

  /** @type {(path: Pixel[], event: PointerEvent) => void} */
  #finishLasso(path, event) {
    if (path.length < 3) return;
    const { camera } = this.workspace.stage;
    const outline = path
      .filter((_, place) => place % Math.ceil(path.length / MOST_CORNERS) === 0)
      .map(([x, y]) => [clamp(x, 0, camera.width), clamp(y, 0, camera.height)]);
    const [xs, ys] = [outline.map(([x]) => x), outline.map(([, y]) => y)];
    const sides = camera.frustum(Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys));
    const shape = { type: "lasso", outline, eye: camera.eye, projection: projectionOf(camera) };
    this.#send(shape, sides, event.altKey ? "remove" : event.shiftKey ? "add" : "replace");
  }

  /** @type {(path: Pixel[], event: PointerEvent) => void} */
  #finishBrush(path, event) {
    const { frame, camera, look } = this.workspace.stage;
    const dabs = spaced(path, this.#radius / 2);
    // The region shows through what hides it, so the brush reaches it there too.
    const region = this.#keepsToRegion && look.highlight ? [look.highlight.node] : [];
    const onRegion = dabs.map((pixel) => pick(frame, pixel, region)).filter((hit) => hit !== null);
    const hits = onRegion.length ? onRegion : dabs.map((pixel) => pick(frame, pixel)).filter((hit) => hit !== null);
    const balls = hits.map(({ position, depth }) => [...position, this.#radius * camera.metresPerPixel(depth)]);
    this.#send({ type: "brush", balls }, [], event.altKey ? "remove" : "add");
  }

  /** @type {(shape: object, sides: Slab[], mode: string) => void} */
  #send(shape, sides, mode) {
    const [{ look, slab }, { question, atQuestion, status }] = [this.workspace.stage, this.labeller];
    const stroke = {
      shape,
      mode,
      slabs: slab ? [...sides, slab] : sides,
      region: atQuestion ? question?.key : null,
      keeps_to_region: this.#keepsToRegion,
      hidden_by: look.classes.attribute,
      hidden: [...look.classes.hidden].map((place) => status.classes[place]?.number ?? -1),
    };
    if (this.labeller.scan >= 0) void this.labeller.select(stroke);
  }

  /** @param {CanvasRenderingContext2D} context */
  #paint(context) {
    const { tool, path, hover } = this.workspace.pointer;
    if (tool === this.lasso && path.length) {
      line(context, [...path, path[0]], INK);
      Object.assign(context, { fillStyle: INK, globalAlpha: 0.15 }).fill("evenodd");
    }
    if (tool !== this.brush) return;
    if (hover) ring(context, hover, this.#radius, INK);
    context.beginPath();
    for (const pixel of [...path.slice(0, 1), ...path]) context.lineTo(...pixel);
    Object.assign(context, { strokeStyle: INK, globalAlpha: 0.35, lineWidth: 2 * this.#radius }).stroke();
  }
}

/**
 * The 3 by 4 matrix that takes a point's offset from the eye to homogeneous pixels.
 * @param {Camera} camera
 */
function projectionOf({ axes, focal, width, height, orthographic, pose }) {
  const [depth, constant] = orthographic ? [0, pose.distance] : [1, 0];
  const ahead = add([0, 0, 0], axes.forward, depth);
  return [
    [...add(add([0, 0, 0], axes.right, focal), ahead, width / 2), (constant * width) / 2],
    [...add(add([0, 0, 0], axes.up, -focal), ahead, height / 2), (constant * height) / 2],
    [...ahead, constant],
  ];
}

/**
 * Pixels at even steps along a path, however fast it was drawn.
 * @type {(path: Pixel[], step: number) => Pixel[]}
 */
function spaced(path, step) {
  const total = path.slice(1).reduce((sum, pixel, place) => sum + apart(pixel, path[place]), 0);
  const [found, gap] = [[path[0]], Math.max(step, total / MOST_BALLS)];
  for (const pixel of path) {
    for (let last = found[found.length - 1]; apart(last, pixel) >= gap; last = found[found.length - 1]) {
      const share = gap / apart(last, pixel);
      found.push([last[0] + share * (pixel[0] - last[0]), last[1] + share * (pixel[1] - last[1])]);
    }
  }
  return [...found, path[path.length - 1]];
}
