// Numbers as people read them.

/** @type {(count: number) => string} */
export const whole = (count) => Math.round(count).toLocaleString("en");

/** @type {(count: number) => string} As in 1.2M. */
export const brief = (count) => (count < 10_000 ? whole(count) : count.toLocaleString("en", { notation: "compact" }));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(share: number) => string} */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @type {(value: number, span: number) => number} With the digits that matter within a span. */
export function rounded(value, span) {
  const digits = span > 0 ? 2 - Math.floor(Math.log10(span)) : 3;
  return Number(value.toFixed(Math.min(Math.max(digits, 0), 20)));
}

/** @type {(value: number) => string} To a thousandth, or to three digits if it is smaller. */
export const precise = (value) => (value && Math.abs(value) < 0.1 ? value.toPrecision(3) : value.toFixed(3));

/** @type {(metres: number) => string} For a scale. */
export function length(metres) {
  const [size, symbol] =
    metres >= 1000 ? [1000, "km"] : metres >= 1 ? [1, "m"] : metres >= 0.01 ? [0.01, "cm"] : [0.001, "mm"];
  return `${Number((metres / size).toPrecision(3))} ${symbol}`;
}

/** @type {(name: string) => string} */
export const unitSymbol = (name) =>
  ({ metre: "m", foot: "ft", "US survey foot": "US ft", centimetre: "cm", millimetre: "mm" })[name] ?? `× ${name}`;

/** @type {(most: number) => number} The greatest of 1, 2 and 5 times a power of ten that is not over a number. */
export function roundStep(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([5, 2].find((factor) => factor * power <= most) ?? 1);
}
