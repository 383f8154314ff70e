// Two runs side by side, opened at the first step where they differ.
import { arithmetic } from "./arithmetic.js";
import { load, page } from "./data.js";
import { bar, button, el, rem } from "./dom.js";
import { heatMap, legend, survey } from "./heat.js";
import { shapeChips, sourceLine, stepLink } from "./parts.js";
import { chosen, currentCell, go } from "./state.js";
import { cutNotice, fetchTensor, held, pickers, sheetOf, spread, whyAbsent } from "./tensor.js";
import { count, nameOf, number, say, shortName, words } from "./text.js";

const LISTED = 150; // pairs on either side of the chosen one
const LETTERS = ["A", "B"];

const stepsOf = (pair) => [pair.a, pair.b].map((index, side) => page.runs[side].nodes[index]);

function pairList({ pairs, first }, at) {
  const from = Math.max(0, at - (at % LISTED) - LISTED);
  const pick = (pair) => () => go({ pair, cell: undefined });
  const item = (pair, offset) => {
    const step = stepsOf(pair).find(Boolean);
    const status = from + offset === first ? "first" : pair.status;
    const size = pair.gap && pair.status === "different" && bar(Math.min(1, Number(pair.gap.relative) || 0));
    const content = [
      el("span.badge", { class: status }, say(`compare.${status}`)),
      el("span.name", shortName(step)),
      size,
    ];
    return button(content, pick(from + offset), { "aria-current": from + offset === at, title: nameOf(step) });
  };
  const to = from + 3 * LISTED;
  const more = (pair, number) => number > 0 && button(say("compare.more", { count: count(number) }), pick(pair));
  return el("div.pairs", more(from - 1, from), pairs.slice(from, to).map(item), more(to, pairs.length - to));
}

function verdict({ verdict, cause, first }, at) {
  const back =
    at !== first && button(say("compare.to-first"), () => go({ pair: first, cell: undefined }), { class: "link" });
  if (!cause) return el("div.remark", { class: page.comparison.same ? "holds" : "note" }, words(verdict));
  const details = at === first && [el("p", words(cause.evidence)), el("p", words(cause.hint))];
  return el("div.remark.finding", el("b", words(cause.title)), words(verdict), " ", back, details);
}

function gapText(gap, key) {
  if (!gap?.cells) return null;
  const fields = { count: count(gap.cells), total: count(gap.total), largest: number(Number(gap.largest)) };
  return el("p", say(key, { ...fields, index: gap.at.join(", ") }));
}

/** B's numbers as they line up with A's, where the two implementations lay them out differently. */
async function aligned(pair, a, b) {
  if (!pair.rearranged) return b;
  const tensor = a && (await load({ shape: a.step.shape, value: pair.rearranged }));
  return tensor ? { ...a, tensor, mask: null, dtype: b?.dtype ?? a.dtype } : b;
}

function subtract(a, b) {
  function at(row, column) {
    const [left, right] = [a.at(row, column), b.at(row, column)];
    if (left === undefined || right === undefined) return undefined;
    return Object.is(left, right) ? 0 : Number(right) - Number(left);
  }
  return { ...a, dtype: "float", masked: null, at };
}

async function sideBySide(pair, width) {
  const steps = stepsOf(pair);
  const part = pair.gap?.cells || !pair.grad_gap?.cells ? "value" : "grad";
  const [a, own] = await Promise.all(steps.map((step, side) => step && fetchTensor(page.runs[side], step, part)));
  const found = [a, part === "value" ? await aligned(pair, a, own) : own];
  const alike = a && found[1] && `${a.step.shape}` === `${found[1].step.shape}`;
  const wanted = (step) => currentCell(step.shape) ?? (part === "value" ? pair.gap : pair.grad_gap)?.at;
  const cells = found.map((each) => each && held(each, wanted(each.step)));
  const axes = found.map((each) => each && spread(alike ? a.step : each.step));
  const sheets = found.map((each, side) => each && sheetOf(each, cells[side], axes[side]));
  const select = (cell) => go({ cell });
  const show = (sheet, cell, scale, room, lines) => {
    const selected = sheet.placeOf(cell);
    const pick = (row, column) => select(sheet.cellAt(row, column));
    return heatMap(sheet, { width: room, lines, focus: selected, selected, scale, pick });
  };
  const scale = survey(...sheets.filter(Boolean));
  async function column(step, side) {
    const head = el("h3", el("span.badge", LETTERS[side]), page.runs[side].label);
    if (!step) return el("section", head, el("p.dim", say("compare.absent")));
    const moved = found[side] && found[side].step !== step;
    const body = found[side] ? show(sheets[side], cells[side], scale, width / 2 - rem(), 5) : whyAbsent(step, part);
    const sums =
      found[side] &&
      !moved &&
      part === "value" &&
      (await arithmetic(page.runs[side], step, cells[side], { run: side }));
    return el(
      "section",
      head,
      el("p", stepLink(step, nameOf(step), moved ? undefined : cells[side], { run: side })),
      shapeChips(step),
      body,
      moved && el("p.dim", say("compare.rearranged")),
      found[side] && cutNotice(found[side]),
      sourceLine(page.runs[side], step),
      sums?.lines,
    );
  }
  const lead = found.findIndex(Boolean);
  const change = alike && subtract(...sheets);
  const changeScale = alike && survey(change);
  return [
    part === "grad" && el("p.dim", say("compare.gradients")),
    lead >= 0 &&
      el("div.controls", pickers(found[lead], cells[lead], axes[lead], select), legend(scale, found[lead].dtype)),
    el("div.halves", await Promise.all(steps.map(column))),
    alike && el("div.controls", el("h2", say("compare.difference")), legend(changeScale)),
    alike && show(change, cells[0], changeScale, width, 5),
  ];
}

export async function compareView({ width }) {
  const { comparison } = page;
  const at = chosen("pair", comparison.pairs.length, comparison.first ?? 0);
  const pair = comparison.pairs[at];
  const detail = pair && [
    gapText(pair.gap, "compare.gap"),
    gapText(pair.grad_gap, "compare.grad-gap"),
    await sideBySide(pair, width),
  ];
  return { side: pairList(comparison, at), main: [verdict(comparison, at), detail] };
}
