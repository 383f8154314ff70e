// A tensor of any rank as a sheet: two axes are spread out, and each of the others has a picker.
import { cached, load } from "./data.js";
import { choice, clamp, el, range } from "./dom.js";
import { heatMap, legend, survey } from "./heat.js";
import { lookUp, say, words } from "./text.js";

const MOST_BUTTONS = 12;

export const axisName = (step, axis) => step.axes[axis] ?? say("tensor.axis", { axis });
/** `head 2`, or `axis 1: 2` where the axis has no name. */
export const placeName = (step, axis, position) => `${axisName(step, axis)}${step.axes[axis] ? "" : ":"} ${position}`;

/** The tokens along an axis. They may depend on where the cell lies along another, the batch. */
export function tokensAlong(run, step, axis, cell) {
  const labels = step.tokens?.[axis];
  return labels ? (run.tokens[labels.rows[cell[labels.by] ?? 0]] ?? undefined) : undefined;
}

/** The two axes to spread out: those asked for, then the last ones that are longer than 1. */
export function spread(step, asked = []) {
  const last = range(step.shape.length).reverse();
  const long = last.filter((axis) => step.shape[axis] > 1 && step.axes[axis] !== "batch");
  const axes = [...new Set([...asked.toReversed(), ...long, ...last])].slice(0, 2).sort((a, b) => a - b);
  return [axes.at(-2), axes.at(-1)];
}

/** A step's numbers, and which of its cells a mask hides. Null if the page has none. */
export async function fetchTensor(run, step, part = "value") {
  const tensor = await load(step, part);
  const mask = part === "value" ? await load(step, "mask") : null;
  const dtype = part === "value" ? step.dtype : "float";
  return tensor && !step.shape.includes(0) ? { run, step, tensor, mask, dtype } : null;
}

/** The nearest thing to `cell` that the page holds. */
export function held({ step, tensor }, cell) {
  return step.shape.map((_, axis) => {
    const positions = tensor.positions(axis);
    return positions.includes(cell?.[axis]) ? cell[axis] : positions[0];
  });
}

/** The sheet through `cell` along `axes`. `lit` is a list of cells. */
export function sheetOf({ run, step, tensor, mask, dtype }, cell, axes, lit) {
  const [rows, columns] = axes.map((axis) =>
    axis === undefined
      ? { positions: [0] }
      : { name: axisName(step, axis), positions: tensor.positions(axis), tokens: tokensAlong(run, step, axis, cell) },
  );
  const moving = [...cell];
  function index(row, column) {
    if (axes[0] !== undefined) moving[axes[0]] = rows.positions[row];
    if (axes[1] !== undefined) moving[axes[1]] = columns.positions[column];
    return moving;
  }
  const placeOf = (at) => [rows, columns].map(({ positions }, side) => positions.indexOf(at[axes[side]] ?? 0));
  const litColumns = new Map();
  for (const at of lit ?? []) {
    if (at.every((position, axis) => axes.includes(axis) || position === cell[axis])) {
      cached(litColumns, at[axes[0]] ?? 0, () => new Set()).add(at[axes[1]] ?? 0);
    }
  }
  return {
    rows,
    columns,
    dtype,
    placeOf,
    cellAt: (row, column) => [...index(row, column)],
    at: (row, column) => tensor.at(index(row, column)),
    masked: mask && ((row, column) => mask.at(index(row, column))),
    lit: lit && ((row, column) => litColumns.get(rows.positions[row])?.has(columns.positions[column]) ?? false),
  };
}

export function picker(key, name, positions, position, pick) {
  const label = el("span", { title: lookUp(`page.axis.${name}`) }, name);
  if (positions.length <= MOST_BUTTONS) {
    const options = positions.map((each) => [each, String(each)]);
    return el("span.picker", label, choice(key, options, position, pick));
  }
  const max = positions.at(-1);
  const onchange = ({ target }) => pick(clamp(Math.round(Number(target.value)), 0, max));
  return el(
    "label.picker",
    label,
    el("input", { type: "number", min: 0, max, value: position, onchange, "data-key": key }),
  );
}

export function pickers({ run, step, tensor }, cell, axes, select) {
  return cell.map((position, axis) => {
    const pick = (other) => select(cell.with(axis, other));
    const token = tokensAlong(run, step, axis, cell)?.[position];
    if (axes.includes(axis) || (step.shape[axis] === 1 && token === undefined)) return null;
    const control = picker(`axis-${axis}`, axisName(step, axis), tensor.positions(axis), position, pick);
    if (token !== undefined) control.append(el("span.token", token));
    return control;
  });
}

/** Which part of a tensor the page holds, if not all of it. */
export function cutNotice({ step, tensor }) {
  if (!tensor.cut) return null;
  const parts = tensor.kept.map((kept, axis) => {
    const fields = { axis: axisName(step, axis), kept: kept.length ?? kept, size: step.shape[axis] };
    return fields.kept < fields.size && say(Array.isArray(kept) ? "tensor.some" : "tensor.first", fields);
  });
  return el("p.caution", say("tensor.cut", { parts: parts.filter(Boolean).join("; ") }));
}

export function whyAbsent(step, part = "value") {
  if (step.shape.includes(0)) return say("tensor.empty");
  return step[part] ? say("tensor.no-room") : words(step.summary);
}

/** Pickers, legend and heat map. `select(cell)` hears every choice. */
export function tensorView(found, cell, { width, lines, select }) {
  const axes = spread(found.step);
  const sheet = sheetOf(found, cell, axes);
  const scale = survey(sheet);
  const selected = sheet.placeOf(cell);
  const pick = (row, column) => select(sheet.cellAt(row, column));
  return el(
    "div.tensor",
    el("div.controls", pickers(found, cell, axes, select), legend(scale, found.dtype)),
    heatMap(sheet, { width, lines, focus: selected, selected, pick, scale }),
    found.dtype.includes("complex") && el("p.caution", say("tensor.complex")),
    cutNotice(found),
  );
}
