// Finding one's way between the diagram's levels. A place is a level and the number of a box in it.
import { cached } from "./data.js";
import { state } from "./state.js";

const atlases = new WeakMap();

function chart(run) {
  const homes = new Map();
  const outside = new Map();
  const settle = (step, place) => step === null || cached(homes, step, () => place);
  for (const level of run.levels) {
    level.boxes.forEach((box, number) => {
      const place = { level, box: number };
      if (box.level !== null) outside.set(run.levels[box.level], place);
      if (box.kind !== "output") settle(box.step, place);
      for (const step of box.holds) settle(step, place);
    });
    for (const step of level.aside) settle(step, { level });
  }
  for (const level of run.levels) {
    level.boxes.forEach((box, number) => void settle(box.step, { level, box: number }));
  }
  return { homes, outside, named: new Map(run.levels.map((level) => [level.name, level])) };
}

const atlas = (run) => cached(atlases, run, () => chart(run));

/** The box of the level around this one that opens into it. */
export const outsideOf = (run, level) => atlas(run).outside.get(level);

/** The places of a step, from the innermost level outwards. */
export function placesOf(run, step) {
  const { homes } = atlas(run);
  const places = [];
  const home = step && (homes.get(step.index) ?? homes.get(step.origin));
  for (let place = home; place; place = outsideOf(run, place.level)) places.push(place);
  return places;
}

/** The level that the address opens, or else the one that the step lies in. */
export function shownLevel(run, step) {
  return atlas(run).named.get(state.open) ?? placesOf(run, step)[0]?.level ?? run.levels[0];
}

/** The number of the box that stands for the step in this level, or holds it. */
export function boxOf(run, level, step) {
  const own = level.boxes.findIndex((box) => box.step === step?.index);
  return own >= 0 ? own : placesOf(run, step).find((place) => place.level === level)?.box;
}
