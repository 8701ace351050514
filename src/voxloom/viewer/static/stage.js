// The 3D view. It draws only when something has changed, and as much as the device manages in time.

import { Camera, onTheWay } from "./camera.js";
import { choose } from "./detail.js";
import { element } from "./dom.js";
import { Loader } from "./loader.js";
import { Look } from "./look.js";
import { Pace } from "./pace.js";
import { Renderer } from "./renderer.js";
import { finished } from "./webgl.js";

/** @import {Pose} from "./camera.js" */
/** @import {TreeNode} from "./node.js" */
/** @import {Frame} from "./renderer.js" */
/** @import {Slab, Source} from "./types.js" */
/** @typedef {(context: CanvasRenderingContext2D) => void} Painter Draws flat things over the picture. */

const FLIGHT_MILLISECONDS = 400;
const REST_MILLISECONDS = 150;

const NO_WEBGL =
  "This browser gives the page no WebGL 2, which the 3D view needs. Turn on hardware acceleration in its settings, " +
  "or open this address in a current Firefox, Chrome, Edge or Safari.";

/** It sends the event `progress` when `busy` or `frame` has changed. */
export class Stage extends EventTarget {
  camera = new Camera();
  look = new Look();
  /** @type {TreeNode[]} */
  roots = [];
  /** @type {(() => Slab | null)[]} The first of these that gives a slab limits what is shown. */
  clips = [];
  /** @type {Painter[]} */
  painters = [];
  /** @type {Frame} What is on the screen. */
  frame = { camera: this.camera, look: this.look, slab: null, choice: { drawn: [], wanted: [], gap: 0, whole: true } };
  /** Whether the picture is still to change. */
  busy = true;

  /** @type {{from: Pose, to: Pose, start: number} | null} */
  #flight = null;
  #pace = new Pace();
  #running = false;
  #moved = false;
  #changed = false;
  #movedAt = -Infinity;
  #drawnAt = 0;
  #ratio = 0;

  /**
   * @param {Source} source
   * @param {(error: unknown) => void} onError
   */
  constructor(source, onError) {
    super();
    this.canvas = element("canvas", { className: "picture" });
    this.flat = element("canvas", { className: "flat" });
    this.element = element("div", { className: "stage" }, this.canvas, this.flat);
    const gl = this.canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
    if (!gl) throw new Error(NO_WEBGL);
    this.renderer = new Renderer(gl);
    this.loader = new Loader(source, () => this.redraw(), onError);
    this.onError = onError;
    this.canvas.addEventListener("webglcontextlost", (event) => {
      event.preventDefault(); // Which asks for it back.
      onError(new Error("The browser has taken the 3D view away. If it does not come back, reload the page."));
    });
    this.canvas.addEventListener("webglcontextrestored", () => {
      this.loader.clear();
      this.renderer = new Renderer(gl);
      this.redraw();
    });
    new ResizeObserver(() => this.measure()).observe(this.element);
  }

  get slab() {
    return this.clips.map((clip) => clip()).find(Boolean) ?? null;
  }

  /** Where the camera will be at the end of its flight. */
  get destination() {
    return this.#flight?.to ?? this.camera.pose;
  }

  /** Take the size of the element. */
  measure() {
    const [width, height] = [Math.max(this.element.clientWidth, 1), Math.max(this.element.clientHeight, 1)];
    if (width === this.camera.width && height === this.camera.height) return;
    Object.assign(this.camera, { width, height });
    this.redraw();
  }

  /** To be called after a change in the look or the roots. */
  redraw() {
    this.#changed = true;
    this.#wake();
  }

  /** To be called after the user has moved the camera. */
  moved() {
    this.#flight = null;
    this.#moved = true;
    this.#movedAt = performance.now();
    this.#wake();
  }

  /** @param {Partial<Pose>} changes */
  flyTo(changes, { jump = false } = {}) {
    const [from, to] = [this.camera.pose, { ...this.destination, ...changes }];
    this.moved();
    // A flight of two or three frames would only be a delay.
    if (jump || this.#pace.isSlow || matchMedia("(prefers-reduced-motion: reduce)").matches) this.camera.pose = to;
    else this.#flight = { from, to, start: performance.now() };
  }

  /** Draw the flat things again. */
  repaint() {
    const context = /** @type {CanvasRenderingContext2D} */ (this.flat.getContext("2d"));
    context.reset();
    context.scale(this.flat.width / this.camera.width, this.flat.height / this.camera.height);
    for (const paint of this.painters) {
      context.save();
      paint(context);
      context.restore();
    }
  }

  #wake() {
    this.#setBusy(true);
    if (this.#running) return;
    this.#running = true;
    this.#run()
      .catch(this.onError)
      .finally(() => (this.#running = false));
  }

  async #run() {
    while (this.busy) {
      await new Promise(requestAnimationFrame);
      const now = performance.now();
      this.#fly(now);
      const moving = now - this.#movedAt < REST_MILLISECONDS;
      // A quick draft comes first, while the camera moves and whenever there is no picture yet.
      const draft = moving || this.#moved || !this.frame.choice.drawn.length;
      const frame = this.#plan(draft ? this.#pace.draft : this.#pace.full);
      const highlighted = this.look.highlight ? [this.look.highlight.node] : [];
      const loading = this.loader.load([...highlighted, ...frame.choice.wanted], this.look.needs);
      const ratio = this.#pace.ratio(this.camera, draft && frame.choice.drawn.length > 0);
      const stale = this.#moved || this.#changed || ratio > this.#ratio || this.#adds(frame);
      if (stale && this.#isDue(frame, loading, now)) await this.#draw(frame, ratio);
      else if (!stale && !moving && !loading) this.#setBusy(false);
    }
  }

  /** @type {(frame: Frame, loading: boolean, now: number) => boolean} */
  #isDue(frame, loading, now) {
    if (!loading || this.#flight) return true;
    const [blank, region] = [!this.frame.choice.drawn.length, this.look.highlight?.node];
    // After a jump, a moment's wait saves drawing a picture that lacks its subject.
    if (blank || (region && !region.loaded))
      return now - this.#movedAt > (blank ? 500 : 100) && frame.choice.drawn.length > 0;
    // While nodes arrive, the picture is drawn now and then, and not for each.
    return this.#moved || now - this.#drawnAt > Math.max(REST_MILLISECONDS, 2 * this.#pace.lastMilliseconds);
  }

  /** @param {number} now */
  #fly(now) {
    if (!this.#flight) return;
    const { from, to, start } = this.#flight;
    const share = (now - start) / FLIGHT_MILLISECONDS;
    this.camera.pose = share < 1 ? onTheWay(from, to, share) : to;
    if (share >= 1) this.#flight = null;
    [this.#moved, this.#movedAt] = [true, now];
  }

  /** @type {(budget: number) => Frame} */
  #plan(budget) {
    const { camera, look, slab } = this;
    return { camera, look, slab, choice: choose(this.roots, camera, slab, budget) };
  }

  /**
   * Whether a frame has more than what is shown. One with less comes from a lower budget, and is not worth drawing.
   * @param {Frame} frame
   */
  #adds(frame) {
    const shown = new Set(this.frame.choice.drawn);
    return frame.choice.drawn.length >= shown.size && frame.choice.drawn.some((node) => !shown.has(node));
  }

  /** @type {(frame: Frame, ratio: number) => Promise<void>} */
  async #draw(frame, ratio) {
    const start = performance.now();
    [this.#moved, this.#changed, this.frame, this.#ratio] = [false, false, frame, ratio];
    this.#resize(this.canvas, ratio);
    this.#resize(this.flat, devicePixelRatio);
    this.renderer.draw(frame);
    this.repaint();
    const region = this.look.highlight?.node.loaded ? this.look.highlight.node.info.region : "";
    await finished(this.renderer.gl);
    this.#drawnAt = performance.now();
    const cost = frame.choice.drawn.reduce((sum, node) => sum + node.cost, 0);
    this.#pace.note(cost, this.#drawnAt - start);
    Object.assign(this.element.dataset, { drawn: cost, region });
    this.dispatchEvent(new Event("progress"));
  }

  /** @type {(canvas: HTMLCanvasElement, ratio: number) => void} */
  #resize(canvas, ratio) {
    const [width, height] = [Math.ceil(this.camera.width * ratio), Math.ceil(this.camera.height * ratio)];
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  }

  /** @param {boolean} busy */
  #setBusy(busy) {
    if (busy === this.busy && this.element.ariaBusy) return;
    this.busy = busy;
    this.element.ariaBusy = String(busy);
    this.dispatchEvent(new Event("progress"));
  }
}
