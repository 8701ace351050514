// Draws the curves and 3D scenes of a page from the JSON beside each. Users' text is only ever set as textContent.
"use strict";

const ARRAYS = { xyz: Float32Array, values: Float32Array, labels: Int16Array, truth: Int16Array, faces: Uint32Array, colors: Uint8Array };
const RAMP = ["#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];
const NIGHT = "#0f131b", UNLABELLED = "#59616f", RIGHT = "#8994a6", WRONG = "#ff4d5e";
const CONFIG = { responsive: true, displaylogo: false };

function element(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function decode(layer) {
  for (const [name, Type] of Object.entries(ARRAYS)) {
    if (!(name in layer)) continue;
    const text = atob(layer[name]), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    layer[name] = new Type(bytes.buffer);
  }
  layer.count = layer.xyz.length / 3;
}

// Plotly reads a little HTML in names.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const brief = (value, span) => value.toFixed(Math.min(12, Math.max(0, 2 - Math.floor(Math.log10(span || 1)))));

class Scene {
  constructor(root, data) {
    Object.assign(this, data, { root, hiddenClasses: new Set(), hiddenLayers: new Set() });
    this.layers.forEach(decode);
    this.plot = element(root, "div", "plot");
    this.bar = element(root, "div", "modes");
    this.legend = element(root, "div", "legend");
    element(root, "div", "hint", "Drag to orbit · scroll to zoom · right-drag to pan");
    this.modes = this.offeredModes();
    const plain = this.layers.length > 1 || this.layers.some((each) => each.faces || each.ownColor) ? "layer" : "height";
    const first = Object.keys(this.modes)[0];
    this.mode = this.start in this.modes ? this.start : this.start === "plain" || first === "height" ? plain : first;
  }

  offeredModes() {
    const has = (...names) => this.layers.some((layer) => names.every((name) => layer[name]));
    const offers = [
      ["class", has("labels", "truth") ? "Prediction" : "Class", has("labels")],
      ["truth", "Truth", has("truth")],
      ["error", "Error", has("labels", "truth")],
      ["value", this.valueName.charAt(0).toUpperCase() + this.valueName.slice(1), has("values")],
      ["rgb", "RGB", has("colors")],
      ["height", "Height", true],
      ["layer", this.layers.length > 1 ? "Layer" : "Plain", true],
    ];
    return Object.fromEntries(offers.filter((offer) => offer[2]));
  }

  labelsOf(layer) {
    return this.mode === "truth" ? layer.truth : layer.labels || layer.truth;
  }

  // How a layer is painted: by groups that each have a name and a colour, by a number, or by a colour for each point.
  paint(layer) {
    const mode = layer.path ? "layer" : this.mode, labels = mode === "truth" ? layer.truth : layer.labels;
    if ((mode === "class" || mode === "truth") && labels) {
      return { group: (i) => labels[i] + 1, names: ["unlabelled", ...this.classes], colors: [UNLABELLED, ...this.palette] };
    }
    if (mode === "error" && labels && layer.truth) {
      const group = (i) => (layer.truth[i] < 0 ? 0 : labels[i] === layer.truth[i] ? 1 : 2);
      return { group, names: ["no truth", "right", "wrong"], colors: ["#343b48", RIGHT, WRONG] };
    }
    if (mode === "rgb" && layer.colors) {
      const c = layer.colors;
      return { color: (i) => `#${((1 << 24) | (c[3 * i] << 16) | (c[3 * i + 1] << 8) | c[3 * i + 2]).toString(16).slice(1)}` };
    }
    if (mode === "value" && layer.values) return { number: (i) => layer.values[i], range: this.valueRange };
    if (mode === "height") return { number: (i) => layer.xyz[3 * i + 2], range: [-this.half[2], this.half[2]] };
    return { group: () => 0, names: [layer.name], colors: [layer.color] };
  }

  traces(layer) {
    const paint = this.paint(layer), labels = this.labelsOf(layer);
    const shown = (i) => !labels || !this.hiddenClasses.has(labels[i]);
    const all = Array.from({ length: layer.count }, (_, i) => i);
    const place = (rows, name) => {
      const [x, y, z] = [0, 1, 2].map((axis) => Float32Array.from(rows, (i) => layer.xyz[3 * i + axis]));
      return { x, y, z, name: literal(name), hoverinfo: "skip", showlegend: false };
    };
    if (layer.faces) return [{ ...place(all, layer.name), ...this.surface(layer, paint, all, shown) }];
    if (layer.path) return [{ ...place(all, layer.name), type: "scatter3d", mode: "lines", line: { color: layer.color, width: 5 } }];
    const total = this.layers.reduce((sum, each) => sum + (each.faces ? 0 : each.count), 0);
    // Squares are the cheapest markers to draw, and at this size look like any other.
    const marker = { symbol: "square", size: Math.min(4, Math.max(1, 200 / Math.sqrt(total))), line: { width: 0 } };
    const points = (rows, name, more) => ({ ...place(rows, name), type: "scatter3d", mode: "markers", marker: { ...marker, ...more } });
    const rows = all.filter(shown);
    if (paint.color) return [points(rows, layer.name, { color: rows.map(paint.color) })];
    if (paint.number) return [points(rows, layer.name, { color: Float32Array.from(rows, paint.number), ...scale(paint.range) })];
    const groups = paint.names.map(() => []);
    for (const i of rows) groups[paint.group(i)].push(i);
    return groups.flatMap((each, g) => (each.length ? [points(each, paint.names[g], { color: paint.colors[g] })] : []));
  }

  surface(layer, paint, all, shown) {
    const kept = [];
    for (let f = 0; f < layer.faces.length; f += 3) {
      if (shown(layer.faces[f]) && shown(layer.faces[f + 1]) && shown(layer.faces[f + 2])) kept.push(f);
    }
    const [i, j, k] = [0, 1, 2].map((corner) => Uint32Array.from(kept, (f) => layer.faces[f + corner]));
    const color = paint.number ? { intensity: Float32Array.from(all, paint.number), ...scale(paint.range), showscale: false }
      : paint.color ? { vertexcolor: all.map(paint.color) }
      : paint.colors.length === 1 ? { color: paint.colors[0] }
      : { vertexcolor: all.map((v) => paint.colors[paint.group(v)]) };
    const lighting = { ambient: paint.color ? 0.75 : 0.55, diffuse: paint.color ? 0.35 : 0.5, specular: 0.08, roughness: 0.7, fresnel: 0.05 };
    Object.assign(lighting, { facenormalsepsilon: 0, vertexnormalsepsilon: 0 });
    return { type: "mesh3d", i, j, k, ...color, lighting, flatshading: kept.length < 3000, visible: kept.length > 0 };
  }

  layout() {
    const axis = () => ({ visible: false, showspikes: false, range: [-this.reach, this.reach] });
    const side = 2 * this.reach, flat = this.half[2] < 0.3;
    // A flat scene is seen from above and across its long side, and an object from the front.
    const way = !flat ? [1.15, -1.9, 1] : this.half[0] >= this.half[1] ? [0.45, -1.25, 1.05] : [1.25, -0.45, 1.05];
    // The view is wider than it is high, so what is tall needs more distance.
    const eye = way.map((each) => each * (flat ? 1 + this.half[2] : Math.max(1, 1.3 * this.half[2])));
    const camera = { eye: { x: eye[0], y: eye[1], z: eye[2] }, center: { x: 0, y: 0, z: flat ? -0.15 : 0 }, up: { x: 0, y: 0, z: 1 } };
    const box = { aspectmode: "manual", aspectratio: { x: side, y: side, z: side }, xaxis: axis(), yaxis: axis(), zaxis: axis() };
    const scene = { ...box, camera, bgcolor: NIGHT, dragmode: "turntable", hovermode: false };
    return { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, paper_bgcolor: NIGHT, uirevision: "kept", modebar: { bgcolor: NIGHT, color: "#7d879b", activecolor: "#fff" } };
  }

  toggle(hidden, key, text, color, note = "") {
    const button = element(this.legend, "button");
    element(button, "i").style.background = color;
    element(button, "span", "", text);
    element(button, "small", "", note);
    button.setAttribute("aria-pressed", !hidden.has(key));
    button.onclick = () => {
      if (!hidden.delete(key)) hidden.add(key);
      this.draw();
    };
  }

  drawKey() {
    const range = { value: this.valueRange, height: this.heightRange }[this.mode];
    if (range) {
      element(this.legend, "div", "ramp").style.background = `linear-gradient(to right, ${RAMP})`;
      const ends = element(this.legend, "div", "key");
      range.forEach((end, i) => (element(ends, "span", "", brief(end, range[1] - range[0])).style.marginLeft = i ? "auto" : ""));
    } else if (this.mode === "error") {
      const counts = [0, 0, 0];
      for (const layer of this.layers.filter((each) => each.labels && each.truth && !each.path)) {
        const { group } = this.paint(layer);
        for (let i = 0; i < layer.count; i++) counts[group(i)]++;
      }
      for (const [g, name, color] of [[1, "right", RIGHT], [2, "wrong", WRONG]]) {
        const key = element(this.legend, "div", "key");
        element(key, "i").style.background = color;
        element(key, "span", "", name);
        element(key, "small", "", percent(counts[g] / (counts[1] + counts[2] || 1)));
      }
    }
  }

  drawLegend() {
    const scrolled = this.legend.scrollTop, counts = new Map();
    const rule = () => this.legend.childElementCount && element(this.legend, "hr");
    this.legend.replaceChildren();
    this.drawKey();
    let total = 0;
    for (const layer of this.layers) {
      for (const label of this.labelsOf(layer) || []) counts.set(label, (counts.get(label) || 0) + 1), total++;
    }
    if (counts.size) rule();
    const byClass = this.mode === "class" || this.mode === "truth";
    for (const label of [...this.classes.keys(), -1].filter((each) => counts.has(each))) {
      const color = byClass ? this.palette[label] || UNLABELLED : "#ffffff30";
      this.toggle(this.hiddenClasses, label, this.classes[label] ?? "unlabelled", color, percent(counts.get(label) / total));
    }
    if (this.layers.length > 1) {
      rule();
      this.layers.forEach((layer, index) => {
        const plain = this.paint(layer).colors?.length === 1;
        this.toggle(this.hiddenLayers, index, layer.name, plain ? layer.color : "#ffffff30");
      });
    }
    this.legend.scrollTop = scrolled;
  }

  async draw() {
    delete this.root.dataset.drawn;
    this.bar.replaceChildren();
    for (const [mode, name] of Object.entries(this.modes)) {
      const button = element(this.bar, "button", "", name);
      button.setAttribute("aria-pressed", mode === this.mode);
      button.onclick = () => ((this.mode = mode), this.draw());
    }
    this.drawLegend();
    const traces = this.layers.flatMap((layer, index) => (this.hiddenLayers.has(index) || !layer.count ? [] : this.traces(layer)));
    // Without any 3D trace plotly would draw empty 2D axes, and forget the camera.
    if (!traces.some((each) => each.visible !== false)) {
      traces.push({ type: "scatter3d", x: [0], y: [0], z: [0], marker: { size: 0.1, color: NIGHT }, hoverinfo: "skip", showlegend: false });
    }
    await Plotly.react(this.plot, traces, this.layout(), { ...CONFIG, modeBarButtons: [["toImage", "resetCameraLastSave3d"]] });
    this.root.dataset.drawn = "true";
  }
}

function scale([low, high]) {
  return { cmin: low, cmax: high > low ? high : low + 1, colorscale: RAMP.map((color, i) => [i / (RAMP.length - 1), color]) };
}

async function drawCurves(root, figure) {
  await Plotly.newPlot(root, figure.traces, figure.layout, { ...CONFIG, modeBarButtons: [["toImage", "resetScale2d"]] });
  root.dataset.drawn = "true";
}

for (const root of document.querySelectorAll(".scene, .curves")) {
  const data = JSON.parse(root.nextElementSibling.textContent);
  root.classList.contains("scene") ? new Scene(root, data).draw() : drawCurves(root, data);
}
