// What the viewer and the editor share: the 3D view with its toolbar and tools, and a side panel.

import { OBLIQUE } from "./camera.js";
import { ColorsPanel } from "./colors-panel.js";
import { button, element, fill, keycap } from "./dom.js";
import { bearings } from "./drawing.js";
import { brief } from "./format.js";
import { Inspector } from "./inspector.js";
import { Keys } from "./keys.js";
import { TreeNode } from "./node.js";
import { Pointer } from "./pointer.js";
import { Profile } from "./profile.js";
import { Stage } from "./stage.js";

/** @import {Notices} from "./notices.js" */
/** @import {Tool} from "./pointer.js" */
/** @import {Box, SceneInfo, Source} from "./types.js" */

/** @type {Record<string, [number, number]>} */
const ARROWS = { "←": [-1, 0], "→": [1, 0], "↑": [0, -1], "↓": [0, 1] };

export class Workspace {
  unit = { name: "metre", metres: 1 };
  /** @type {Box} */
  home = { low: [0, 0, 0], high: [0, 0, 0] };
  keys = new Keys();
  side = element("div", { className: "side" });
  /** Under the toolbar, for the options of tools. */
  strips = element("div", { className: "strips" });

  /** @type {Map<Tool | null, HTMLElement>} */
  #toolButtons = new Map();
  #tools = element("div", { className: "panel", role: "toolbar", ariaLabel: "Tools" });
  #hint = element("div", { className: "strip panel soft", hidden: true });
  #message = element("div", { className: "message panel", role: "status", hidden: true });
  #detail = element("div", { className: "detail" });
  #flatButton = button({ ariaPressed: "false" }, () => this.#toggleOrthographic(), "Ortho", keycap("O"));

  /**
   * @param {Source} source
   * @param {Notices} notices
   */
  constructor(source, notices) {
    this.notices = notices;
    this.stage = new Stage(source, (error) => notices.report(error));
    this.pointer = new Pointer(this.stage);
    this.#addViewKeys();
    this.profile = new Profile(this);
    this.inspector = new Inspector(this, source);
    this.colors = new ColorsPanel(this);
    this.addTool(null, "V", "Move the view and pick points");
    this.addTool(this.profile.tool, "P", "Cut a profile along a line");
    this.keys.escapes.push(
      () => this.pointer.cancel(),
      () => this.inspector.clear(),
      () => this.setTool(null),
      () => this.profile.close(),
    );
    this.stage.painters.push((context) => bearings(context, this.stage.camera));
    this.stage.addEventListener("progress", () => this.#showDetail());
    this.#lay();
  }

  /** @type {(scene: SceneInfo, roots?: TreeNode[]) => void} With the roots that it had when it was shown before. */
  show({ layers, home, unit, layerColors }, roots = undefined) {
    [this.home, this.unit, this.stage.look.layerColors] = [home, unit, layerColors];
    this.stage.roots = roots ?? layers.flatMap(({ root }) => (root ? [new TreeNode(root)] : []));
    this.inspector.clear();
    this.stage.redraw();
  }

  /** @param {Box} box */
  frame(box, { jump = false } = {}) {
    this.stage.flyTo(this.stage.camera.framing(box, this.stage.destination), { jump });
  }

  /** Words in the middle of the view, for when it is empty or waits. */
  say(text = "", { busy = false } = {}) {
    this.#message.hidden = !text;
    fill(this.#message, busy && element("i", { className: "spinner" }), text);
  }

  /** @type {(tool: Tool | null, key: string, title: string) => void} */
  addTool(tool, key, title) {
    const toggle = () => this.setTool(tool === this.pointer.tool ? null : tool);
    this.#toolButtons.set(
      tool,
      button({ title, ariaPressed: String(!tool) }, toggle, tool?.name ?? "Move", keycap(key)),
    );
    fill(this.#tools, ...this.#toolButtons.values());
    this.keys.add("Tools", { keys: [key], title, run: toggle });
  }

  /**
   * Says whether that was a change.
   * @param {Tool | null} tool
   */
  setTool(tool) {
    if (tool === this.pointer.tool) return false;
    this.pointer.tool = tool;
    this.pointer.cancel();
    for (const [each, made] of this.#toolButtons) made.ariaPressed = String(each === tool);
    this.stage.element.dataset.tool = tool?.name ?? "";
    Object.assign(this.#hint, { hidden: !tool, textContent: tool?.hint });
    return true;
  }

  /** @param {boolean} orthographic */
  setOrthographic(orthographic) {
    this.stage.camera.orthographic = orthographic;
    this.#flatButton.ariaPressed = String(orthographic);
    this.stage.redraw();
  }

  #toggleOrthographic() {
    this.setOrthographic(!this.stage.camera.orthographic);
  }

  #toggleTop() {
    this.stage.flyTo(this.stage.destination.pitch === Math.PI / 2 ? OBLIQUE : { yaw: 0, pitch: Math.PI / 2 });
  }

  #lay() {
    const views = element(
      "div",
      { className: "panel", role: "toolbar", ariaLabel: "View" },
      button({ title: "Show everything" }, () => this.frame(this.home), "Fit", keycap("F")),
      button({ title: "Look from above, or at a slant again" }, () => this.#toggleTop(), "Top", keycap("T")),
      this.#flatButton,
      button({}, () => this.keys.showSheet(), "Keys", keycap("?")),
    );
    this.strips.append(element("div", { className: "toolbars" }, this.#tools, views), this.profile.element, this.#hint);
    const top = element("div", { className: "top" }, this.strips, this.inspector.element);
    this.stage.element.append(top, this.#message, this.#detail);
    const main = element("main", {}, this.stage.element, this.side);
    fill(document.body, this.notices.element, main, this.keys.sheet);
    this.stage.measure();
  }

  #addViewKeys() {
    const { stage } = this;
    /** @type {(move: (key: string) => void) => (key: string) => void} */
    const moving = (move) => (key) => {
      move(key);
      stage.moved();
    };
    const turn = moving((key) => stage.camera.orbit(-0.1 * ARROWS[key][0], -0.1 * ARROWS[key][1]));
    const slide = moving((key) => stage.camera.pan(-40 * ARROWS[key.slice(-1)][0], -40 * ARROWS[key.slice(-1)][1]));
    const zoom = moving((key) => stage.camera.zoom(key === "+" ? 0.8 : 1.25));
    const arrows = Object.keys(ARROWS);
    this.keys.add(
      "Mouse",
      { keys: ["Drag"], title: "Orbit. With a tool, hold Ctrl" },
      { keys: ["Right drag"], title: "Pan" },
      { keys: ["Wheel"], title: "Zoom at the cursor" },
      { keys: ["Double click"], title: "Go closer to a point" },
      { keys: ["Click"], title: "A point's fields, and then a distance" },
    );
    this.keys.add(
      "View",
      { keys: ["F"], title: "Show everything", run: () => this.frame(this.home) },
      { keys: ["T"], title: "From above, or at a slant", run: () => this.#toggleTop() },
      { keys: ["O"], title: "Orthographic or perspective", run: () => this.#toggleOrthographic() },
      { keys: arrows, shown: "Arrows", title: "Orbit", repeats: true, run: turn },
      { keys: arrows.map((key) => `Shift+${key}`), shown: "Shift+arrows", title: "Pan", repeats: true, run: slide },
      { keys: ["+", "-"], title: "Zoom", repeats: true, run: zoom },
      { keys: ["?"], title: "This sheet", run: () => this.keys.showSheet() },
    );
  }

  #showDetail() {
    const { drawn, whole } = this.stage.frame.choice;
    const points = drawn.reduce((sum, node) => sum + (node.faces ? 0 : node.cost), 0);
    const triangles = drawn.reduce((sum, node) => sum + node.info.triangles, 0);
    const counts = [points && `${brief(points)} points`, triangles && `${brief(triangles)} triangles`].filter(Boolean);
    const state = this.stage.busy ? "loading…" : whole ? "full detail" : "zoom in for more";
    const text = counts.length ? `${counts.join(", ")} · ${state}` : "";
    if (this.#detail.textContent !== text) this.#detail.textContent = text;
  }
}
