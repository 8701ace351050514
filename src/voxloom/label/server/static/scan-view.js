// Keeping the 3D view in step with the session: the scan, the region that is asked about, and the classes' colours.

import { axesOf } from "../../../viewer/static/camera.js";
import { checkbox, element, section } from "../../../viewer/static/dom.js";
import { ring } from "../../../viewer/static/drawing.js";
import { TreeNode } from "../../../viewer/static/node.js";
import { add, centre, dot, radius } from "../../../viewer/static/vectors.js";
import { viewpoint } from "./viewpoint.js";

/** @import {Coloring, SceneInfo, Slab, Vec3} from "../../../viewer/static/types.js" */
/** @import {Workspace} from "../../../viewer/static/workspace.js" */
/** @import {Labeller} from "./labeller.js" */
/** @import {Question} from "./types.js" */

/** @type {Coloring[]} */
const OWN_COLORINGS = [
  { attribute: "label", title: "Label", kind: "classes", main: true },
  { attribute: "prediction", title: "Prediction", kind: "classes", main: true },
  { attribute: "confidence", title: "Confidence", kind: "ramp", main: true, range: [0, 1] },
];
/** @type {Vec3} */
const NO_GUESS = [255, 225, 77];
/** The camera's distance, in radii of the surroundings. */
const STAND_OFF = 3;
/** Nodes that are out of view stay loaded for so many scans. */
const KEPT_SCANS = 16;

export class ScanView {
  /** @type {Map<number, {scene: SceneInfo, roots: TreeNode[]}>} */
  #opened = new Map();
  /** @type {TreeNode | null} */
  #region = null;
  /** Whether the scan has only now been opened, so that there is nowhere to fly from. */
  #arrived = false;
  #tinted = true;
  #cutsAway = false;
  #shown = "";
  #list = element("select", { ariaLabel: "Scan" });

  /**
   * @param {Workspace} workspace
   * @param {Labeller} labeller
   * @param {string[]} names
   */
  constructor(workspace, labeller, names) {
    this.workspace = workspace;
    this.labeller = labeller;
    this.names = names;
    for (const name of names) this.#list.append(element("option", {}, name));
    this.#list.addEventListener("change", () => labeller.visit(this.#list.selectedIndex));
    const tint = checkbox("Tint the region", true, (checked) => this.#set(() => (this.#tinted = checked)));
    const cut = checkbox("Cut away what is in front", false, (checked) => this.#set(() => (this.#cutsAway = checked)));
    this.element = section("Scan", this.#list, tint, cut);
    workspace.keys.add(
      "Region",
      { keys: ["R"], title: "Back to the region", run: () => labeller.ask().then(() => this.#flyToRegion(false)) },
      { keys: ["H"], title: "Its own colours, or the tint", run: () => tint.click() },
      { keys: ["X"], title: "Cut away what is in front of it", run: () => cut.click() },
    );
    workspace.stage.clips.push(() => this.#cutaway());
    workspace.stage.painters.push((context) => this.#paint(context));
    workspace.colors.onChoice = () => this.#update();
    labeller.onChange(() => this.#update());
  }

  /** @param {number} scan */
  async open(scan) {
    const { workspace } = this;
    const timer = setTimeout(() => workspace.say(`Indexing ${this.names[scan]}…`, { busy: true }), 300);
    try {
      const known = this.#opened.get(scan);
      /** @type {SceneInfo} */
      const scene = known?.scene ?? (await this.labeller.connection.call("scene", { scan }));
      workspace.show(scene, known?.roots);
      this.#opened.delete(scan);
      this.#opened.set(scan, { scene, roots: workspace.stage.roots });
      if (this.#opened.size > KEPT_SCANS) this.#opened.delete([...this.#opened.keys()][0]);
      this.#offerColorings(scene);
      this.#region = null;
      workspace.profile.moveTo(centre(scene.home));
      workspace.frame(scene.home, { jump: true });
      this.#arrived = true;
    } finally {
      clearTimeout(timer);
      workspace.say();
    }
  }

  /** @param {SceneInfo} scene */
  #offerColorings({ colorings }) {
    const { colors, stage } = this.workspace;
    // A quiet ramp, beside which the classes' colours stand out.
    const own = colorings
      .filter(({ kind }) => kind !== "classes" && kind !== "file")
      .map((each) => (each.kind === "height" ? { ...each, ramp: "slate" } : each));
    colors.offer([...own, ...OWN_COLORINGS], stage.look.coloring.attribute);
  }

  /** @param {() => void} change */
  #set(change) {
    change();
    this.#update();
  }

  #update() {
    const [{ labeller }, { stage }] = [this, this.workspace];
    const [{ status, selection, question }, { look }] = [labeller, stage];
    if (!labeller.pending) this.#list.selectedIndex = labeller.scan;
    if (question !== undefined || !labeller.pending) this.#follow(labeller.atQuestion ? question : null);
    const guess = labeller.classOf(question?.guess ?? null);
    const strength = this.#tinted ? 0.85 : 0;
    if (question !== undefined || !this.#region) {
      look.highlight = this.#region && { node: this.#region, color: guess?.color ?? NO_GUESS, strength };
    }
    const version = `${status.version} ${status.classes.length}`;
    const guesses = `${version} ${status.guesses}`;
    look.versions = new Map(
      Object.entries({ label: version, prediction: guesses, confidence: guesses, selected: String(selection.turn) }),
    );
    look.classes.attribute = look.coloring.attribute === "label" ? "label" : "prediction";
    look.classes.colors = status.classes.map((each) => each.color);
    look.overlay = look.coloring.attribute === "confidence" ? "" : "label";
    if (look.selection && !selection.points) stage.loader.forget("selected");
    look.selection = selection.points ? "selected" : "";
    const shown = JSON.stringify([
      [...look.needs],
      look.classes.colors,
      look.highlight?.color,
      strength,
      this.#cutsAway,
    ]);
    if (shown !== this.#shown) stage.redraw();
    this.#shown = shown;
  }

  /** @param {Question | null | undefined} question */
  #follow(question) {
    if (question?.key === this.#region?.info.region) return;
    this.#region = question ? new TreeNode(question.node) : null;
    this.workspace.inspector.clear();
    this.workspace.stage.redraw();
    this.#flyToRegion(this.#arrived);
    this.#arrived = false;
  }

  /** @param {boolean} jump */
  #flyToRegion(jump) {
    const [{ question, atQuestion }, { stage, colors, profile }] = [this.labeller, this.workspace];
    if (!question || !atQuestion) return;
    for (const coloring of colors.colorings) if (coloring.kind === "height") coloring.range = [...question.heights];
    colors.showRange();
    profile.moveTo(centre(question.node));
    // A profile, or a view from straight above, was chosen on purpose.
    const isFixed = stage.camera.orthographic || stage.destination.pitch === Math.PI / 2;
    const { yaw, pitch } = isFixed ? stage.destination : viewpoint(question, stage.destination);
    // The card covers the foot of the view, so the region stands a little above its middle.
    const target = add(centre(question.node), axesOf({ yaw, pitch }).up, -0.08 * question.reach);
    stage.flyTo({ target, yaw, pitch, distance: STAND_OFF * question.reach }, { jump });
  }

  /** @returns {Slab | null} */
  #cutaway() {
    if (!this.#cutsAway || !this.#region) return null;
    const [{ forward }, { info }] = [this.workspace.stage.camera.axes, this.#region];
    return { normal: forward, low: dot(centre(info), forward) - 1.5 * radius(info), high: Infinity };
  }

  /**
   * A ring around a region that is too small to catch the eye.
   * @param {CanvasRenderingContext2D} context
   */
  #paint(context) {
    const { camera } = this.workspace.stage;
    const info = this.#region?.info;
    const pixel = info && camera.project(centre(info));
    if (pixel && radius(info) < 12 * camera.metresPerPixel(camera.depthOf(centre(info)))) ring(context, pixel, 22);
  }
}
