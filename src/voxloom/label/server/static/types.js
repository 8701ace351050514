// What the editor's server sends.

/** @import {NodeInfo, Vec3} from "../../../viewer/static/types.js" */

/** @typedef {{number: number, name: string, color: Vec3, points: number, clicks: number}} LabelClass */

/**
 * @typedef {object} Job Training, or writing the scans.
 * @property {"running" | "finished" | "failed" | "stopped"} state
 * @property {number} done
 * @property {number} total
 * @property {string} folder
 * @property {string} message
 * @property {number} [version] That of the labels that it used.
 */

/**
 * @typedef {object} Status
 * @property {number} version It rises with each change on disk, by anyone.
 * @property {number} guesses It changes with the predictions.
 * @property {LabelClass[]} classes
 * @property {number} answers
 * @property {number} skips
 * @property {boolean} canUndo
 * @property {boolean} canRedo
 * @property {number | null} agreement The share of the latest guesses that were right.
 * @property {number} prepared
 * @property {string | null} problem
 * @property {Job | null} training
 * @property {Job | null} writing
 */

/**
 * @typedef {object} Question
 * @property {string} key
 * @property {NodeInfo} node
 * @property {number} reach The radius of the surroundings to show.
 * @property {[number, number]} heights Their range there.
 * @property {{yaw: number, pitch: number, covered: number}[]} views The share of it that is hidden from each side.
 * @property {number | null} guess
 * @property {number | null} confidence
 */

/** @typedef {{kind: "answer" | "skip" | "label", points: number, number: number}} Action */

export {};
