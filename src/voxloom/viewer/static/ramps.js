// Colour ramps. Each rises steadily in lightness, so it reads the same to the colour-blind.

/** @import {Vec3} from "./types.js" */

/** @type {Record<string, Vec3[]>} Five stops each. */
// prettier-ignore
export const RAMPS = {
  vivid: [[72, 52, 140], [46, 116, 170], [38, 170, 150], [140, 210, 90], [253, 235, 90]],
  grey: [[52, 54, 60], [102, 104, 110], [152, 154, 158], [203, 204, 207], [252, 252, 252]],
  slate: [[84, 94, 120], [112, 125, 148], [143, 156, 173], [177, 186, 194], [214, 215, 210]],
};

/** @type {Vec3} That of points without a class, a colour or a value. */
export const NO_COLOR = [128, 132, 140];

/** @type {(color: Vec3) => string} */
export const cssColor = (color) => `rgb(${color.join(" ")})`;
