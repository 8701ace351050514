// Drawing nodes, and then shading the picture.

import { unusedBuffers } from "./node.js";
import { NO_COLOR, RAMPS } from "./ramps.js";
import * as shaders from "./shaders.js";
import { clamp, corners, dot, extent, subtract } from "./vectors.js";
import { Program, makeTexture } from "./webgl.js";

/** @import {Camera} from "./camera.js" */
/** @import {Choice} from "./detail.js" */
/** @import {Look} from "./look.js" */
/** @import {TreeNode} from "./node.js" */
/** @import {Slab, Vec3} from "./types.js" */
/** @typedef {{camera: Camera, look: Look, slab: Slab | null, choice: Choice}} Frame */

const UNITS = { palette: 0, colors: 1, depths: 2 };
/** The shader's inputs for a node that lacks an attribute. */
const ABSENT = { position: 0, rgb: 0, value: -3e38, category: -1, overlay: -1, selected: 0 };

/** @type {(color: Vec3) => number[]} */
const shares = (color) => color.map((value) => value / 255);

export class Renderer {
  #size = "";
  /** @type {Program | null} It is compiled only for a mesh. */
  #triangles = null;

  /** @param {WebGL2RenderingContext} gl */
  constructor(gl) {
    this.gl = gl;
    this.points = new Program(gl, shaders.GEOMETRY_VERTEX, shaders.GEOMETRY_FRAGMENT, "POINTS");
    this.shading = new Program(gl, shaders.SHADING_VERTEX, shaders.SHADING_FRAGMENT, "SHADING");
    this.textures = Object.values(UNITS).map((unit) => makeTexture(gl, unit));
    this.framebuffer = gl.createFramebuffer();
    this.inputs = gl.createVertexArray();
  }

  /** @param {Frame} frame */
  draw(frame) {
    const { gl } = this;
    for (const buffer of unusedBuffers.splice(0)) gl.deleteBuffer(buffer);
    this.#startPicture();
    this.#setPalette(frame.look);
    const meshes = frame.choice.drawn.filter((each) => each.faces);
    if (meshes.length) {
      this.#triangles ??= new Program(gl, shaders.GEOMETRY_VERTEX, shaders.GEOMETRY_FRAGMENT, "TRIANGLES");
      this.#setView(this.#triangles.use(), frame);
      for (const node of meshes) this.#drawNode(this.#triangles, node, frame);
    }
    this.#setView(this.points.use(), frame);
    for (const node of frame.choice.drawn.filter((each) => !each.faces)) this.#drawNode(this.points, node, frame);
    this.#drawHighlight(frame);
    this.#shade(frame);
  }

  #startPicture() {
    const { gl } = this;
    const [width, height] = [gl.drawingBufferWidth, gl.drawingBufferHeight];
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    if (this.#size !== `${width} ${height}`) {
      this.#size = `${width} ${height}`;
      for (const [unit, attachment, stored, format, type] of [
        [UNITS.colors, gl.COLOR_ATTACHMENT0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE],
        [UNITS.depths, gl.DEPTH_ATTACHMENT, gl.DEPTH_COMPONENT32F, gl.DEPTH_COMPONENT, gl.FLOAT],
      ]) {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.texImage2D(gl.TEXTURE_2D, 0, stored, width, height, 0, format, type, null);
        gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, this.textures[unit], 0);
      }
    }
    gl.viewport(0, 0, width, height);
    gl.clearColor(0, 0, 0, 1);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.enable(gl.DEPTH_TEST);
    gl.depthFunc(gl.LEQUAL);
    gl.bindVertexArray(this.inputs);
  }

  /** @param {Look} look */
  #setPalette({ classes }) {
    const { gl } = this;
    const colors = [NO_COLOR, ...classes.colors];
    const texels = new Uint8Array(colors.flatMap((color, at) => [...color, classes.hidden.has(at - 1) ? 0 : 255]));
    gl.activeTexture(gl.TEXTURE0 + UNITS.palette);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, colors.length, 1, 0, gl.RGBA, gl.UNSIGNED_BYTE, texels);
  }

  /** @type {(program: Program, frame: Frame) => void} */
  #setView(program, { camera, look, slab }) {
    const [{ gl }, { right, up, forward }] = [this, camera.axes];
    const columns = [0, 1, 2].flatMap((axis) => [right[axis], up[axis], forward[axis]]);
    gl.uniformMatrix3fv(program.at("viewFromWorld"), false, columns);
    gl.uniform3fv(program.at("ramp"), RAMPS[look.coloring.ramp ?? "vivid"].flatMap(shares));
    gl.uniform1i(program.at("kind"), shaders.KINDS[look.coloring.kind]);
    program.set({
      focal: [(2 * camera.focal) / camera.width, (2 * camera.focal) / camera.height],
      projection: projectionOf(camera),
      slabNormal: slab?.normal ?? [0, 0, 0],
      tint: [0, 0, 0, 0],
      mark: [1],
    });
  }

  /** @type {(program: Program, node: TreeNode, frame: Frame, growth?: number) => void} */
  #drawNode(program, node, { camera, look, slab, choice }, growth = 1) {
    const [{ gl }, { info }, { coloring }] = [this, node, look];
    const [least, most, metres] = look.sizes(node, choice.gap);
    const ratio = (growth * gl.drawingBufferWidth) / camera.width;
    const shift = coloring.kind === "height" ? info.low[2] : (coloring.offset ?? 0);
    const [low, high] = (coloring.range ?? [0, 1]).map((end) => end - shift);
    program.set({
      corner: subtract(info.low, camera.eye),
      size: [least * ratio, most * ratio, metres * camera.focal * ratio],
      range: [low, high === low ? low + 1 : high],
      slabRange: slab ? slabRangeOf(node, slab) : [-1, 1],
      plain: shares(coloring.kind === "file" ? look.layerColors[info.layer % look.layerColors.length] : NO_COLOR),
    });
    for (const input of /** @type {(keyof typeof ABSENT)[]} */ (Object.keys(ABSENT))) {
      const location = shaders.ATTRIBUTES[input];
      if (this.#bind(node, look.inputs[input], gl.ARRAY_BUFFER)) {
        gl.enableVertexAttribArray(location);
        if (input === "rgb") gl.vertexAttribPointer(location, 4, gl.UNSIGNED_BYTE, true, 0, 0);
        else gl.vertexAttribPointer(location, input === "position" ? 3 : 1, gl.FLOAT, false, 0, 0);
      } else {
        gl.disableVertexAttribArray(location);
        gl.vertexAttrib4f(location, ABSENT[input], 0, 0, 0);
      }
    }
    if (this.#bind(node, "faces", gl.ELEMENT_ARRAY_BUFFER)) {
      gl.drawElements(gl.TRIANGLES, 3 * info.triangles, gl.UNSIGNED_INT, 0);
    } else {
      gl.drawArrays(gl.POINTS, 0, info.points);
    }
  }

  /** @type {(node: TreeNode, name: string, target: number) => boolean} Says whether the node has the attribute. */
  #bind(node, name, target) {
    const [{ gl }, attribute] = [this, node.attributes.get(name)];
    if (!attribute) return false;
    const isNew = !attribute.buffer;
    attribute.buffer ??= gl.createBuffer();
    gl.bindBuffer(target, attribute.buffer);
    if (isNew) gl.bufferData(target, attribute.bytes, gl.STATIC_DRAW);
    return true;
  }

  /** @param {Frame} frame */
  #drawHighlight(frame) {
    const [{ gl }, { highlight }] = [this, frame.look];
    if (!highlight?.node.loaded) return;
    this.points.set({ tint: [...shares(highlight.color), highlight.strength], mark: [0] });
    // Faintly through whatever hides it, and then solid where nothing does.
    gl.enable(gl.BLEND);
    gl.blendColor(0, 0, 0, 0.35);
    gl.blendFuncSeparate(gl.CONSTANT_ALPHA, gl.ONE_MINUS_CONSTANT_ALPHA, gl.ONE, gl.ZERO);
    gl.disable(gl.DEPTH_TEST);
    this.#drawNode(this.points, highlight.node, frame, 1.3);
    gl.disable(gl.BLEND);
    gl.enable(gl.DEPTH_TEST);
    this.points.set({ nudge: [3 * frame.camera.metresPerPixel()] });
    this.#drawNode(this.points, highlight.node, frame, 1.3);
    this.points.set({ nudge: [0] });
  }

  /** @param {Frame} frame */
  #shade({ camera, look }) {
    const [{ gl }, program] = [this, this.shading.use()];
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.bindVertexArray(null);
    gl.disable(gl.DEPTH_TEST);
    gl.uniform1i(program.at("colors"), UNITS.colors);
    gl.uniform1i(program.at("depths"), UNITS.depths);
    program.set({
      projection: projectionOf(camera),
      outlined: outlineBounds(camera, look).map((each) => (each * gl.drawingBufferWidth) / camera.width),
      focal: [camera.focal],
      ratio: [Math.max(1, Math.round(gl.drawingBufferWidth / camera.width))],
      strength: [look.shading ? 1.6 : 0],
    });
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }
}

/**
 * Clip z and w, each as a factor of the depth and a constant.
 * @param {Camera} camera
 */
function projectionOf(camera) {
  const [[near, far], { distance }] = [camera.depths, camera.pose];
  if (!camera.orthographic) return [1, -2 * near, 1, 0];
  const factor = (2 * distance) / (far - near);
  return [factor, -factor * distance, 0, distance];
}

/** @type {(camera: Camera, look: Look) => number[]} The least and greatest x and y, from the bottom left. */
function outlineBounds(camera, { highlight, pointSize }) {
  if (!highlight) return [0, 0, -1, -1];
  const pixels = corners(highlight.node.info).map((corner) => camera.project(corner));
  if (!pixels.every((pixel) => pixel !== null)) return [0, 0, camera.width, camera.height];
  const [xs, ys] = [pixels.map(([x]) => x), pixels.map(([, y]) => camera.height - y)];
  const margin = 8 + 8 * pointSize;
  return [Math.min(...xs) - margin, Math.min(...ys) - margin, Math.max(...xs) + margin, Math.max(...ys) + margin];
}

/**
 * A slab from a node's corner, cut down to what float32 can tell apart.
 * @type {(node: TreeNode, slab: Slab) => number[]}
 */
function slabRangeOf({ info }, slab) {
  const [low, high] = extent(info, slab.normal);
  const margin = high - low || 1;
  return [slab.low, slab.high].map((end) => clamp(end, low - margin, high + margin) - dot(info.low, slab.normal));
}
