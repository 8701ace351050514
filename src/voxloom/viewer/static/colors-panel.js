// Choosing what the points are coloured by, and the legend of a ramp.

import { button, checkbox, element, fill, section } from "./dom.js";
import { rounded, unitSymbol } from "./format.js";
import { rangeInView } from "./picking.js";
import { RAMPS, cssColor } from "./ramps.js";

/** @import {Coloring} from "./types.js" */
/** @import {Workspace} from "./workspace.js" */

export class ColorsPanel {
  /** @type {Coloring[]} */
  colorings = [];
  /** @type {(coloring: Coloring) => void} */
  onChoice = () => {};
  #choices = element("div", { className: "choices" });
  #legend = element("div", { className: "ramp-legend" });

  /** @param {Workspace} workspace */
  constructor(workspace) {
    this.workspace = workspace;
    const { stage } = workspace;
    const size = element("input", { type: "range", min: "-1", max: "1.5", step: "0.25", value: "0" });
    size.addEventListener("input", () => {
      stage.look.pointSize = 2 ** size.valueAsNumber;
      stage.redraw();
    });
    const shading = checkbox("Shading", true, (checked) => {
      stage.look.shading = checked;
      stage.redraw();
    });
    const sizeOption = element("label", { className: "option grow" }, "Point size", size);
    const options = element("div", { className: "row" }, sizeOption, shading);
    this.element = section("Colour by", this.#choices, this.#legend, options);
    workspace.keys.add("View", { keys: ["C"], title: "Next colouring", run: () => this.#next() });
  }

  /** @type {(colorings: Coloring[], attribute: string) => void} */
  offer(colorings, attribute) {
    this.colorings = colorings;
    this.choose(colorings.find((each) => each.attribute === attribute) ?? colorings[0]);
  }

  /** @param {Coloring} chosen */
  choose(chosen) {
    const { stage } = this.workspace;
    stage.look.coloring = chosen;
    const others = this.colorings.filter((each) => !each.main);
    const list = element(
      "select",
      { ariaLabel: "Another field", className: chosen.main ? "" : "chosen" },
      element("option", { hidden: true }, "More…"),
      ...others.map((each) => element("option", { selected: each === chosen }, each.title)),
    );
    list.addEventListener("change", () => this.choose(others[list.selectedIndex - 1]));
    const buttons = this.colorings
      .filter((each) => each.main)
      .map((each) => button({ ariaPressed: String(each === chosen) }, () => this.choose(each), each.title));
    fill(this.#choices, ...buttons, others.length > 0 && list);
    this.showRange();
    this.onChoice(chosen);
    stage.redraw();
  }

  /** To be called when the range of the current colouring has changed. */
  showRange() {
    const [{ stage, unit }, { coloring }] = [this.workspace, this.workspace.stage.look];
    const { range } = coloring;
    this.#legend.hidden = !range;
    if (!range) return;
    const scale = coloring.kind === "height" ? unit.metres : 1;
    const [low, high] = ["Lowest", "Highest"].map((name, end) => {
      const value = String(rounded(range[end] / scale, Math.abs(range[1] - range[0]) / scale));
      const input = element("input", { type: "number", step: "any", value, ariaLabel: `${name} value` });
      input.addEventListener("change", () => {
        if (Number.isFinite(input.valueAsNumber)) range[end] = input.valueAsNumber * scale;
        stage.redraw();
      });
      return input;
    });
    const bar = element("div", { className: "ramp" });
    bar.style.background = `linear-gradient(to right, ${RAMPS[coloring.ramp ?? "vivid"].map(cssColor).join()})`;
    const fit = button({ title: "Spread the colours over what is in view" }, () => this.#fitRange(), "Fit to view");
    const symbol = coloring.kind === "height" && element("span", { className: "soft" }, unitSymbol(unit.name));
    fill(this.#legend, bar, element("div", { className: "row" }, low, fit, high, symbol));
  }

  #fitRange() {
    const { stage } = this.workspace;
    const { coloring } = stage.look;
    const range = rangeInView(stage.frame, coloring.attribute);
    if (!range) return;
    coloring.range = [range[0] + (coloring.offset ?? 0), range[1] + (coloring.offset ?? 0)];
    this.showRange();
    stage.redraw();
  }

  #next() {
    const main = this.colorings.filter((each) => each.main);
    if (main.length) this.choose(main[(main.indexOf(this.workspace.stage.look.coloring) + 1) % main.length]);
  }
}
