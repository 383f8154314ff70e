// The arithmetic behind one cell, and its source cells lit up in their own tensors.
import { load } from "./data.js";
import { button, el, range, rem } from "./dom.js";
import { heatMap } from "./heat.js";
import { figure, inSymbols, lineName, plain, withNumbers } from "./notation.js";
import { stepLink } from "./parts.js";
import { Absent, Evaluator, stepsIn } from "./recipe.js";
import { visit } from "./state.js";
import { fetchTensor, placeName, sheetOf, spread, tokensAlong } from "./tensor.js";
import { count, filled, lookUp, nameOf, say, shapeText } from "./text.js";

const LONGEST_FORMULA = 170; // characters; a longer one helps nobody
const MOST_SOURCES = 4;

const localName = (step) => step.name.split(/[.:]/).at(-1).replace(/#\d+$/, "");
const operandClass = (sources, step) => `operand-${[...sources.keys()].indexOf(step) % MOST_SOURCES}`;

/** What to call each operand: as the step's module knows it, with primes where two would have the same name. */
function symbols(run, step) {
  const found = new Map();
  const taken = new Map();
  for (const index of stepsIn(step.recipe.lines)) {
    const name = step.known?.[index] ?? localName(run.nodes[index]);
    const twins = taken.get(name) ?? 0;
    taken.set(name, twins + 1);
    found.set(index, name + "′".repeat(Math.min(twins, 3)));
  }
  return found;
}

/** A step's recipe in symbols, or null. */
export function formula(run, step) {
  if (!step.recipe.lines) return null;
  const operands = symbols(run, step);
  const names = {
    axis: (axis) => step.axes[axis] ?? "ijlmnpqr"[axis] ?? `i${axis}`,
    step: (index) => operands.get(index),
    shift: (index) => step.shape.length - run.nodes[index].shape.length,
    isSingle: (index, axis) => run.nodes[index].shape[axis] === 1,
  };
  const lines = step.recipe.lines.map(([name, expr]) => [name === "result" ? "y" : name, inSymbols(expr, names)]);
  const unhelpful = (text) =>
    text.length > LONGEST_FORMULA || (step.kind === "movement" && / \/\/ .* mod /.test(text) && text.includes("×"));
  if (lines.some(([, written]) => unhelpful(plain(written)))) return null;
  const part = (each) => (each.below ? el("sub", each.text) : each);
  const line = ([name, written]) => el("span", name, " = ", written.parts.map(part));
  return el("p.formula", lines.reverse().map(line));
}

function why(run, step, cell) {
  const { recipe } = step;
  const token = step.role === "input" && cell.map((at, axis) => tokensAlong(run, step, axis, cell)?.[at]).find(Boolean);
  const reason = filled(lookUp(`explain.why.${recipe.why}`), { op: step.op });
  return [
    recipe.given && el("h2", say("sum.given")),
    el("p", { "data-why": recipe.why }, reason, " ", token && say("sum.token", { token })),
  ];
}

function worked(run, step, cell, evaluator, more) {
  const { result, recorded, agrees } = evaluator.cell(step.recipe, step.index, cell);
  function part(each) {
    if (each.step === undefined || each.step === step.index) return each.text ?? each;
    const source = run.nodes[each.step];
    const attributes = { class: operandClass(evaluator.sources, each.step), title: `${nameOf(source)}[${each.cell}]` };
    return button(each.text, () => visit(source, each.cell, more), attributes);
  }
  function line([name, expr]) {
    const written = withNumbers(evaluator, expr, evaluator.scope);
    const value = name === "result" ? result : evaluator.scope[name];
    const outcome = plain(written) !== figure(value) && [" = ", el("b", figure(value))];
    const label = name !== "result" && el("span.dim", lineName(name), " = ");
    return el(
      "p.sum",
      { "data-line": name, "data-value": value },
      label,
      el("span.terms", written.parts.map(part)),
      outcome,
    );
  }
  const fields = { value: figure(recorded), result: figure(result) };
  const where = cell.map((position, axis) => placeName(step, axis, position)).join(", ");
  const notes = [...evaluator.notes].map((key) => el("span", { "data-note": key }, lookUp(`explain.note.${key}`), " "));
  return [
    el("h2", say("sum.title", fields), el("span.dim", where)),
    step.recipe.lines.map(line),
    el(
      "p.dim",
      notes,
      el(agrees ? "span.agrees" : "span.caution", say(agrees ? "sum.agrees" : "sum.disagrees", fields)),
    ),
  ];
}

/** `lines` to show, and the `sources`: by step, the cells that were read. `more` goes into the links' addresses. */
export async function arithmetic(run, { origin }, cell, more) {
  const step = run.nodes[origin];
  if (!step.recipe.lines) return { lines: el("section.arithmetic", why(run, step, cell)) };
  const needed = [...stepsIn([step.recipe.lines, step.recipe.tolerance]).add(step.index)];
  const evaluator = new Evaluator(
    new Map(await Promise.all(needed.map(async (at) => [at, await load(run.nodes[at])]))),
  );
  try {
    return { lines: el("section.arithmetic", worked(run, step, cell, evaluator, more)), sources: evaluator.sources };
  } catch (error) {
    if (!(error instanceof Absent)) throw error;
    return { lines: el("section.arithmetic", el("p.caution", say("sum.absent"))) };
  }
}

async function sourceView(run, step, cells, width, colour) {
  const found = await fetchTensor(run, step);
  const [first] = cells;
  const varying = range(first.length).filter((axis) => cells.some((cell) => cell[axis] !== first[axis]));
  const axes = spread(step, varying);
  const sheet = sheetOf(found, first, axes, cells);
  const others = range(first.length).filter((axis) => !axes.includes(axis));
  const shown = cells.filter((cell) => others.every((axis) => cell[axis] === first[axis])).length;
  const slice = others.filter((axis) => step.shape[axis] > 1).map((axis) => placeName(step, axis, first[axis]));
  const key = shown < cells.length ? "sum.elsewhere" : "sum.cells";
  const amount = say(key, { count: count(cells.length), shown: count(shown) });
  const pick = (row, column) => visit(step, sheet.cellAt(row, column));
  return el(
    "section",
    { class: colour, style: { width: `${width}px` }, "data-step": step.name, "data-cells": cells.length },
    el(
      "h3",
      stepLink(
        step,
        nameOf(step)
          .split(".")
          .slice(step.name.includes(":") ? -1 : -2)
          .join("."),
        first,
      ),
      el("span.dim", [shapeText(step.shape), ...slice, amount].join(" · ")),
    ),
    heatMap(sheet, { width, lines: 4, focus: sheet.placeOf(first), pick }),
  );
}

export async function sourceViews(run, sources, width) {
  const entries = [...sources].map(([index, cells]) => [run.nodes[index], [...cells.values()]]);
  const across = entries.length > 1 && width > 42 * rem() ? 2 : 1;
  const each = Math.floor((width - (across - 1) * rem()) / across);
  const view = ([step, cells]) => sourceView(run, step, cells, each, operandClass(sources, step.index));
  const rest = entries.slice(MOST_SOURCES).map(([step, [cell]]) => stepLink(step, nameOf(step), cell));
  return [
    el("p.dim", say("sum.walk")),
    el("div.sources", await Promise.all(entries.slice(0, MOST_SOURCES).map(view))),
    rest.length > 0 && el("p.operands", say("step.operands"), rest),
  ];
}
