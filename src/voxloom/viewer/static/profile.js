// A profile: a vertical slice along a line, seen from the side.

import { button, element, fill, keycap } from "./dom.js";
import { line, words } from "./drawing.js";
import { length, roundStep, rounded, unitSymbol } from "./format.js";
import { pick } from "./picking.js";
import { apart } from "./pointer.js";
import { add, between, dot, subtract } from "./vectors.js";

/** @import {Pose} from "./camera.js" */
/** @import {Tool} from "./pointer.js" */
/** @import {Pixel, Slab, Vec3} from "./types.js" */
/** @import {Workspace} from "./workspace.js" */

export class Profile {
  /** @type {{through: Vec3, normal: Vec3, width: number, before: Pose, wasOrthographic: boolean} | null} */
  #cut = null;
  element = element("div", { className: "strip panel", ariaLabel: "Profile", role: "group", hidden: true });
  /** @type {Tool} */
  tool = { name: "Profile", hint: "Drag a line across the scene.", finish: (path) => this.#cutAlong(path) };

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    this.stage = workspace.stage;
    this.stage.clips.push(() => this.#slab());
    this.stage.painters.push((context) => this.#paint(context));
    workspace.keys.add(
      "Profile",
      { keys: ["<", ">"], title: "Narrower, wider", repeats: true, run: (key) => this.#widen(key === ">" ? 1 : -1) },
      { keys: [",", "."], title: "Step back, forward", repeats: true, run: (key) => this.#step(key === "." ? 1 : -1) },
    );
  }

  /** Says whether there was a profile. */
  close() {
    if (!this.#cut) return false;
    const { before, wasOrthographic } = this.#cut;
    this.#cut = null;
    this.workspace.setOrthographic(wasOrthographic);
    this.stage.flyTo({ yaw: before.yaw, pitch: before.pitch, distance: before.distance });
    this.#changed();
    return true;
  }

  /** @param {Vec3} point */
  moveTo(point) {
    if (this.#cut) this.#cut.through = point;
  }

  /** @returns {Slab | null} */
  #slab() {
    if (!this.#cut) return null;
    const { through, normal, width } = this.#cut;
    return { normal, low: dot(through, normal) - width / 2, high: dot(through, normal) + width / 2 };
  }

  /** @param {Pixel[]} path */
  #cutAlong(path) {
    const [{ camera }, first, last] = [this.stage, path[0], path[path.length - 1]];
    if (apart(first, last) < 10) return;
    const [start, end] = [this.#under(first), this.#under(last)];
    const [x, y] = subtract(end, start);
    const span = Math.hypot(x, y);
    if (!span) return;
    const through = between(start, end, 0.5);
    const { before = camera.pose, wasOrthographic = camera.orthographic } = this.#cut ?? {};
    this.#cut = { through, normal: [-y / span, x / span, 0], width: roundStep(span / 20), before, wasOrthographic };
    this.workspace.setOrthographic(true);
    const distance = (1.15 * span * camera.focal) / camera.width;
    this.stage.flyTo({ target: through, yaw: Math.atan2(-y, x), pitch: 0, distance });
    this.workspace.setTool(null);
    this.#changed();
  }

  /**
   * The point under a pixel, or else the place there at the height of the target.
   * @param {Pixel} pixel
   */
  #under(pixel) {
    const { camera, frame } = this.stage;
    const [start, ahead] = [camera.unproject(pixel, 0), camera.unproject(pixel)];
    const share = (camera.pose.target[2] - start[2]) / (ahead[2] - start[2]);
    return pick(frame, pixel)?.position ?? (share > 0.2 && share < 5 ? between(start, ahead, share) : ahead);
  }

  /** @param {number} sign */
  #widen(sign) {
    if (!this.#cut) return;
    this.#cut.width = roundStep(this.#cut.width * (sign > 0 ? 2.6 : 0.6));
    this.#changed();
  }

  /** @param {number} sign */
  #step(sign) {
    if (!this.#cut) return;
    const { through, normal, width } = this.#cut;
    this.#cut.through = add(through, normal, sign * width);
    this.stage.flyTo({ target: add(this.stage.destination.target, normal, sign * width) }, { jump: true });
  }

  #changed() {
    this.element.hidden = !this.#cut;
    this.stage.look.fine = Boolean(this.#cut);
    fill(
      this.element,
      element("span", {}, `Profile, ${length(this.#cut?.width ?? 1)} wide`),
      button({}, () => this.#widen(-1), "Narrower", keycap("<")),
      button({}, () => this.#widen(1), "Wider", keycap(">")),
      button({}, () => this.#step(-1), "Back", keycap(",")),
      button({}, () => this.#step(1), "Forward", keycap(".")),
      button({}, () => this.close(), "Close", keycap("Esc")),
    );
    this.stage.redraw();
  }

  /** @param {CanvasRenderingContext2D} context */
  #paint(context) {
    const [{ camera }, { pointer, unit }] = [this.stage, this.workspace];
    if (pointer.tool === this.tool && pointer.path.length) {
      line(context, [pointer.path[0], pointer.path[pointer.path.length - 1]]);
    }
    if (!this.#cut || !camera.orthographic || camera.pose.pitch !== 0) return;
    const perPixel = camera.metresPerPixel() / unit.metres;
    const [step, middle] = [roundStep(110 * perPixel), camera.pose.target[2] / unit.metres];
    for (let count = -40; count <= 40; count++) {
      const level = (Math.round(middle / step) + count) * step;
      const y = Math.round(camera.height / 2 - (level - middle) / perPixel);
      if (y < 110 || y > camera.height - 120) continue;
      Object.assign(context, { fillStyle: "rgb(255 255 255 / 12%)" }).fillRect(0, y, camera.width, 1);
      words(context, `${rounded(level, step)} ${unitSymbol(unit.name)}`, [12, y - 9], "left");
    }
  }
}
