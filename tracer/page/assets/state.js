// What is selected. All of it lives in the address, so that a link or the Back button leads to the same view.
import { page } from "./data.js";

const KEYS = ["run", "view", "step", "cell", "of", "open", "map", "head", "sample", "token", "pair", "lang", "theme"];
export const state = {};
let redraw = () => {};

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of KEYS) state[key] = given.get(key) ?? undefined;
}

/** Change the selection. With `remember`, the browser's Back button undoes the change. */
export function go(changes, remember = false) {
  for (const [key, value] of Object.entries(changes)) state[key] = value === undefined ? value : String(value);
  const pairs = KEYS.filter((key) => state[key] !== undefined).map((key) => [key, state[key]]);
  const address = String(new URLSearchParams(pairs)).replace(/%2C|%3A/g, decodeURIComponent);
  // In a notebook's frame the page has no address of its own.
  if (location.protocol !== "about:") history[remember ? "pushState" : "replaceState"](null, "", `#${address}`);
  redraw();
}

export function watch(draw) {
  redraw = draw;
  addEventListener("hashchange", () => {
    readAddress();
    draw();
  });
  readAddress();
  draw();
}

/** A number from the address, or `fallback` unless it is one of the `count` there are. */
export function chosen(key, count, fallback = 0) {
  return /^\d+$/.test(state[key]) && Number(state[key]) < count ? Number(state[key]) : fallback;
}

export const currentRun = () => page.runs[chosen("run", page.runs.length)];
export const currentStep = () => currentRun().named.get(state.step);

/** The selected cell, if the address has one that fits this shape. */
export function currentCell(shape) {
  const cell = state.cell ? state.cell.split(",").map(Number) : [];
  const fits = (position, axis) => Number.isInteger(position) && position >= 0 && position < shape[axis];
  return cell.length === shape.length && cell.every(fits) ? cell : null;
}

/** Open a step in the walk through the model. */
export function visit(step, cell, more = {}) {
  go({ view: "steps", step: step.name, cell, of: undefined, open: undefined, ...more }, true);
}
