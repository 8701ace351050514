// The viewer's side panel: what is shown, the legend of classes, and the files.

import { button, element, fill, section, swatch } from "./dom.js";
import { brief, counted } from "./format.js";
import { NO_COLOR } from "./ramps.js";
import { Workspace } from "./workspace.js";

/** @import {Notices} from "./notices.js" */
/** @import {Coloring, SceneInfo, Source} from "./types.js" */

/** @type {(scene: SceneInfo, source: Source, notices: Notices) => void} */
export function showViewer(scene, source, notices) {
  const workspace = new Workspace(source, notices);
  const legend = element("div", { className: "part" });
  const points = scene.layers.reduce((sum, layer) => sum + layer.points, 0);
  document.title = `${scene.title} · voxloom`;
  workspace.show(scene);
  if (scene.layers.every((layer) => layer.triangles)) workspace.stage.camera.orbit(0, -0.3);
  workspace.frame(scene.home, { jump: true });
  if (!workspace.stage.roots.length) workspace.say("There is nothing to show: no point is valid.");
  // The legend stays under other colourings, so that hidden classes stay hidden.
  workspace.colors.onChoice = (coloring) => showClasses(workspace, legend, coloring, points);
  const [classes] = scene.colorings.filter((each) => each.classes);
  if (classes) showClasses(workspace, legend, classes, points);
  workspace.colors.offer(scene.colorings, scene.start);
  fill(workspace.side, heading(scene), workspace.colors.element, legend, files(workspace, scene));
}

/** @param {SceneInfo} scene */
function heading({ title, layers, notes }) {
  const points = layers.reduce((sum, layer) => sum + (layer.triangles ? 0 : layer.points), 0);
  const triangles = layers.reduce((sum, layer) => sum + layer.triangles, 0);
  const counts = [(points || !triangles) && counted(points, "point"), triangles && counted(triangles, "triangle")];
  return element(
    "header",
    {},
    element("h1", {}, title),
    element("p", { className: "soft" }, counts.filter(Boolean).join(", ")),
    ...notes.map((note) => element("p", { className: "note" }, note)),
  );
}

/** @type {(workspace: Workspace, place: HTMLElement, coloring: Coloring, points: number) => void} */
function showClasses({ stage }, place, { attribute, classes, title }, points) {
  if (!classes || attribute === stage.look.classes.attribute) return;
  /** @type {Set<number>} */
  const hidden = new Set();
  stage.look.classes = { attribute, colors: classes.map((each) => each.color), hidden };
  const total = classes.reduce((sum, each) => sum + each.points, 0);
  const entries = classes.map((each, index) => ({ ...each, index }));
  const unlabelled = points - total;
  if (unlabelled > 0) entries.push({ name: "none", points: unlabelled, color: NO_COLOR, index: -1 });
  const rows = entries.map(({ name, points, color, index }) => {
    const box = element("input", { type: "checkbox", checked: true });
    box.addEventListener("change", () => {
      if (box.checked) hidden.delete(index);
      else hidden.add(index);
      stage.redraw();
    });
    const text = [element("span", { className: "name" }, name), element("small", {}, brief(points))];
    return element("label", { className: "entry" }, box, swatch(color), ...text);
  });
  fill(place, section(title, ...rows));
}

/** @type {(workspace: Workspace, scene: SceneInfo) => HTMLElement | false} */
function files(workspace, { layers, layerColors }) {
  const { stage } = workspace;
  const roots = new Map(stage.roots.map((root) => [root.info.layer, root]));
  const rows = layers.map(({ name, core, points, triangles }, number) => {
    const root = roots.get(number);
    const box = element("input", { type: "checkbox", checked: true, disabled: !root, ariaLabel: `Show ${name}` });
    box.addEventListener("change", () => {
      stage.roots = box.checked && root ? [...stage.roots, root] : stage.roots.filter((each) => each !== root);
      stage.redraw();
    });
    const go = button({ className: "name", title: `Go to ${name}`, disabled: !root }, () => workspace.frame(core));
    go.append(element("bdi", {}, name));
    const color = swatch(layerColors[number % layerColors.length]);
    return element("div", { className: "entry" }, box, color, go, element("small", {}, brief(triangles || points)));
  });
  return layers.length > 1 && section("Files", ...rows);
}
