// The mouse and fingers: they move the camera, or work the tool that is chosen.

import { pick } from "./picking.js";

/** @import {Stage} from "./stage.js" */
/** @import {Pixel} from "./types.js" */
/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} hint
 * @property {(path: Pixel[], event: PointerEvent) => unknown} finish
 */

const RADIANS_PER_PIXEL = 0.006;
const CLICK_PIXELS = 4;

export class Pointer {
  /** @type {Tool | null} It takes the left button. */
  tool = null;
  /** @type {Pixel[]} The tool's stroke so far. */
  path = [];
  /** @type {Pixel | null} */
  hover = null;
  /** @type {(pixel: Pixel) => unknown} */
  onClick = () => {};

  /** @type {{action: "orbit" | "pan" | "tool", start: Pixel, moved: boolean} | null} */
  #drag = null;
  /** @type {Map<number, Pixel>} */
  #pressed = new Map();
  #lastWheel = -Infinity;

  /** @param {Stage} stage */
  constructor(stage) {
    this.stage = stage;
    const surface = stage.flat;
    surface.addEventListener("pointerdown", (event) => this.#down(event));
    surface.addEventListener("pointermove", (event) => this.#move(event));
    surface.addEventListener("pointerup", (event) => this.#up(event));
    surface.addEventListener("pointercancel", () => this.cancel());
    surface.addEventListener("pointerleave", () => this.#setHover(null));
    surface.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    surface.addEventListener("dblclick", (event) => this.#approach(event));
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /** End a stroke without effect, and say whether there was one. */
  cancel() {
    const had = this.path.length > 0;
    [this.#drag, this.path] = [null, []];
    this.#pressed.clear();
    this.stage.repaint();
    return had;
  }

  /** @param {PointerEvent} event */
  #down(event) {
    const start = pixelOf(event);
    this.stage.flat.setPointerCapture(event.pointerId);
    this.#pressed.set(event.pointerId, start);
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    const pans = event.button === 2 || this.#pressed.size > 1 || (event.shiftKey && !this.tool);
    const orbits = event.button === 1 || event.ctrlKey || event.metaKey || !this.tool;
    this.#drag = { action: pans ? "pan" : orbits ? "orbit" : "tool", start, moved: this.#pressed.size > 1 };
    this.path = this.#drag.action === "tool" ? [start] : [];
    if (pans) this.#focus(start);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const [pixel, last, drag] = [pixelOf(event), this.#pressed.get(event.pointerId), this.#drag];
    if (drag && last) {
      drag.moved ||= apart(pixel, drag.start) > CLICK_PIXELS;
      if (drag.action === "tool") {
        if (apart(pixel, this.path[this.path.length - 1]) >= 2) this.path.push(pixel);
      } else if (drag.moved) {
        this.#steer(drag.action, last, pixel);
        this.#pressed.set(event.pointerId, pixel);
      }
    }
    this.#setHover(pixel);
  }

  /** @type {(action: "orbit" | "pan", last: Pixel, pixel: Pixel) => void} */
  #steer(action, last, pixel) {
    const [{ camera }, x, y] = [this.stage, pixel[0] - last[0], pixel[1] - last[1]];
    const otherFinger = [...this.#pressed.values()].find((each) => each !== last);
    if (action === "orbit") camera.orbit(x * RADIANS_PER_PIXEL, y * RADIANS_PER_PIXEL);
    else camera.pan(x / this.#pressed.size, y / this.#pressed.size);
    if (otherFinger) camera.zoom(Math.max(apart(last, otherFinger), 1) / Math.max(apart(pixel, otherFinger), 1));
    this.stage.moved();
  }

  /** @param {PointerEvent} event */
  #up(event) {
    const [drag, path] = [this.#drag, this.path];
    this.cancel();
    if (drag?.action === "tool") this.tool?.finish(path, event);
    else if (drag && !drag.moved && event.button === 0) this.onClick(drag.start);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    if (this.path.length) return;
    const [{ camera }, pixel] = [this.stage, pixelOf(event)];
    if (event.timeStamp - this.#lastWheel > 200) this.#focus(pixel);
    this.#lastWheel = event.timeStamp;
    const pixels = event.deltaY * (event.deltaMode ? 33 : 1) * (event.ctrlKey ? 5 : 1); // A pinch comes with Ctrl.
    camera.zoom(Math.exp(Math.max(-1, Math.min(1, pixels * 0.002))), camera.unproject(pixel));
    this.stage.moved();
  }

  /** @param {MouseEvent} event */
  #approach(event) {
    const hit = this.tool ? null : pick(this.stage.frame, pixelOf(event));
    if (!hit) return;
    const { camera } = this.stage;
    this.stage.flyTo({
      target: hit.position,
      distance: (camera.orthographic ? camera.pose.distance : hit.depth) / 2.5,
    });
  }

  /**
   * What is under the cursor then follows it exactly.
   * @param {Pixel} pixel
   */
  #focus(pixel) {
    const hit = pick(this.stage.frame, pixel);
    if (hit) this.stage.camera.focus(hit.position);
  }

  /** @param {Pixel | null} pixel */
  #setHover(pixel) {
    this.hover = pixel;
    if (this.tool) this.stage.repaint();
  }
}

/** @type {(event: MouseEvent) => Pixel} */
const pixelOf = (event) => [event.offsetX, event.offsetY];

/** @type {(a: Pixel, b: Pixel) => number} */
export const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
