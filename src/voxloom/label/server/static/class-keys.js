// Which key gives which class.

/** @import {LabelClass} from "./types.js" */

const DIGITS = [..."1234567890"];
export const CLASS_KEYS = [...DIGITS, ...DIGITS.map((digit) => `Shift+${digit}`)];

/**
 * A class's own number where that is a digit, as surveyors know theirs by heart; otherwise the next free key.
 * @param {LabelClass[]} classes
 * @returns {Map<number, string>} By the class's number.
 */
export function keysOf(classes) {
  const keys = new Map(classes.filter(({ number }) => number < 10).map(({ number }) => [number, String(number)]));
  const free = CLASS_KEYS.filter((key) => ![...keys.values()].includes(key));
  for (const { number } of classes) {
    const key = keys.get(number) ?? free.shift();
    if (key) keys.set(number, key);
  }
  return keys;
}
