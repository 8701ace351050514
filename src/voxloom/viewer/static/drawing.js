// Lines and words over the picture, with a dark edge so that they show on anything.

import { length, roundStep } from "./format.js";

/** @import {Camera} from "./camera.js" */
/** @import {Pixel} from "./types.js" */

const EDGE = "rgb(10 13 18 / 80%)";

/** @type {(context: CanvasRenderingContext2D, color: string) => void} Strokes the current path. */
function stroke(context, color) {
  context.lineJoin = context.lineCap = "round";
  Object.assign(context, { strokeStyle: EDGE, lineWidth: 4 }).stroke();
  Object.assign(context, { strokeStyle: color, lineWidth: 1.5 }).stroke();
}

/** @type {(context: CanvasRenderingContext2D, path: Pixel[], color?: string) => void} */
export function line(context, path, color = "white") {
  context.beginPath();
  for (const pixel of path) context.lineTo(...pixel);
  stroke(context, color);
}

/** @type {(context: CanvasRenderingContext2D, centre: Pixel, radius: number, color?: string) => void} */
export function ring(context, centre, radius, color = "white") {
  context.beginPath();
  context.arc(...centre, radius, 0, 2 * Math.PI);
  stroke(context, color);
}

/** @type {(context: CanvasRenderingContext2D, text: string, at: Pixel, align?: CanvasTextAlign) => void} */
export function words(context, text, at, align = "center") {
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textAlign: align, textBaseline: "middle" });
  Object.assign(context, { strokeStyle: EDGE, lineWidth: 4, lineJoin: "round" }).strokeText(text, ...at);
  Object.assign(context, { fillStyle: "white" }).fillText(text, ...at);
}

/** @type {(context: CanvasRenderingContext2D, camera: Camera) => void} The axes, and a scale at the target. */
export function bearings(context, camera) {
  const [{ right, up }, x, y] = [camera.axes, 40, camera.height - 72];
  ["#ff8f7a", "#9be08a", "#8ab8ff"].forEach((color, axis) => {
    if (Math.hypot(right[axis], up[axis]) < 0.2) return;
    /** @type {(reach: number) => Pixel} */
    const along = (reach) => [x + reach * right[axis], y - reach * up[axis]];
    line(context, [[x, y], along(20)], color);
    words(context, "xyz"[axis], along(20 + 9 / Math.hypot(right[axis], up[axis])));
  });
  const metres = roundStep(110 * camera.metresPerPixel());
  const [left, end, base] = [16, 16 + metres / camera.metresPerPixel(), camera.height - 16];
  // prettier-ignore
  line(context, [[left, base - 4], [left, base], [end, base], [end, base - 4]]);
  words(context, length(metres), [(left + end) / 2, base - 11]);
}
