// Every attention map, by layer and head, and one of them large.
import { isDark } from "./colour.js";
import { cached } from "./data.js";
import { button, el, range, rem } from "./dom.js";
import { chosenToken } from "./generation.js";
import { heatMap, legend, picture, survey, weightsLook } from "./heat.js";
import { stepLink } from "./parts.js";
import { chosen, currentCell, go, state } from "./state.js";
import { cutNotice, fetchTensor, picker, placeName, sheetOf, whyAbsent } from "./tensor.js";
import { language, number, say } from "./text.js";

let recent = {}; // the maps and thumbnails that were last drawn, since a click seldom changes them

/** While generating, a layer runs once for each token. Its map is the first call's rows and each later call's last. */
function stack(run, sheets) {
  const rows = sheets.flatMap((sheet, call) =>
    (call ? [sheet.newest] : range(sheet.rows.positions.length)).map((row) => ({ sheet, row })),
  );
  const tokens = rows.map(({ sheet, row }) => {
    const [read, wrote] = [sheet.rows.tokens?.[row], run.written[sheet.step.top]];
    const writes = sheet.sample === 0 && read !== undefined && wrote !== undefined && row === sheet.newest;
    return writes ? `${read} → ${wrote}` : read;
  });
  const { columns } = sheets.at(-1);
  return {
    rows: { name: sheets[0].rows.name, positions: range(rows.length), tokens },
    columns,
    dtype: sheets[0].dtype,
    at: (at, column) => rows[at].sheet.at(rows[at].row, column),
    masked: (at, column) => rows[at].sheet.masked?.(rows[at].row, column),
    source: (at, column) => [rows[at].sheet.step, rows[at].sheet.cellAt(rows[at].row, column)],
  };
}

function mean(heads) {
  const at = (row, column) =>
    heads[0].at(row, column) === undefined
      ? undefined
      : heads.reduce((sum, head) => sum + head.at(row, column), 0) / heads.length;
  return { ...heads[0], at, masked: (row, column) => heads.every((head) => head.masked(row, column)), source: null };
}

/** A layer's maps for the chosen sample: one for each head, then their mean. */
async function mapsOf(run, layer) {
  const until = run.generation[chosenToken(run)]?.top_call ?? Infinity;
  const steps = layer.calls.map((index) => run.nodes[index]).filter((step, call) => !call || step.top <= until);
  const calls = await Promise.all(steps.map((step) => fetchTensor(run, step)));
  if (calls.includes(null)) return { layer, step: steps[calls.indexOf(null)], maps: [] };
  const [step] = steps;
  const batch = step.axes.indexOf("batch");
  const positions = (axis) => calls.at(-1).tensor.positions(axis);
  const samples = batch < 0 ? [0] : positions(batch);
  let cells = [step.shape.map((_, axis) => (axis === batch ? chosen("sample", samples.length) : 0))];
  const heads = range(step.shape.length).filter((axis) => axis !== batch && !layer.axes.includes(axis));
  for (const axis of heads) cells = cells.flatMap((cell) => positions(axis).map((at) => cell.with(axis, at)));
  const maps = cells.map((cell) => ({
    label: heads.map((axis) => placeName(step, axis, cell[axis])).join(", "),
    sheet: stack(
      run,
      calls.map((found) => ({
        ...sheetOf(found, cell, layer.axes),
        step: found.step,
        newest: found.step.shape[layer.axes[0]] - 1,
        sample: cell[batch] ?? 0,
      })),
    ),
  }));
  const hasEveryHead = heads.length === 1 && step.axes[heads[0]] === "head" && maps.length === step.shape[heads[0]];
  if (hasEveryHead && maps.length > 1)
    maps.push({ label: say("attention.mean"), sheet: mean(maps.map((map) => map.sheet)) });
  return { layer, step, maps, samples, cut: cutNotice(calls.at(-1)) };
}

const kindOf = (layer) => el("span.badge", { class: layer.kind }, say(`attention.${layer.kind}`));

function thumbnails({ layer, step, maps }, place, shown, width) {
  const side = Math.max(2.7 * rem(), Math.min(5.6 * rem(), width / Math.max(maps.length, 1) - 0.9 * rem()));
  const thumbnail = (map, head) =>
    button(
      [cached(recent.pictures, map, () => picture(map.sheet, [side, side])), map.label],
      () => go({ map: place, head }),
      {
        "aria-pressed": map === shown,
        "data-key": `map-${place}-${head}`,
      },
    );
  const body = maps.length ? maps.map(thumbnail) : el("p.caution", whyAbsent(step));
  return el("section.layer", el("h3", kindOf(layer), el("span.name", layer.label)), el("div.thumbnails", body));
}

function reading(sheet, [row, column]) {
  const weight = sheet.at(row, column);
  if (weight === undefined) return null;
  const word = (axis, at) =>
    axis.tokens?.[at] === undefined ? axis.positions[at] : `“${axis.tokens[at].split(" → ")[0]}”`;
  const fields = { query: word(sheet.rows, row), key: word(sheet.columns, column), weight: number(weight) };
  const [step, cell] = sheet.source?.(row, column) ?? [];
  return el("p.reading", say("attention.reading", fields), " ", step && stepLink(step, say("attention.why"), cell));
}

function large({ layer, samples, cut }, { label, sheet }, width) {
  const selected = currentCell([sheet.rows.positions.length, sheet.columns.positions.length]) ?? [0, 0];
  const scale = survey(sheet);
  const pickSample = (sample) => go({ sample });
  return [
    el("h2", kindOf(layer), el("span.name", layer.label), label),
    el("p.dim", say(`attention.${layer.kind}-how`)),
    el(
      "div.controls",
      samples.length > 1 && picker("sample", "batch", samples, chosen("sample", samples.length), pickSample),
      legend(scale, sheet.dtype),
    ),
    heatMap(sheet, {
      width,
      lines: 13,
      look: weightsLook(sheet, width),
      focus: selected,
      selected,
      scale,
      pick: (...cell) => go({ cell }),
    }),
    reading(sheet, selected),
    cut,
  ];
}

export async function attentionView(run, { sideWidth, width }) {
  const key = String([state.run, state.sample, state.token, language(), isDark(), sideWidth]);
  if (recent.key !== key) {
    recent = { key, pictures: new Map(), layers: Promise.all(run.attention.map((layer) => mapsOf(run, layer))) };
  }
  const layers = await recent.layers;
  const lastCross = run.attention.findLastIndex((layer) => layer.kind === "cross");
  const layer = layers[chosen("map", layers.length, Math.max(0, lastCross))];
  const map = layer.maps[chosen("head", layer.maps.length)];
  return {
    side: [layers.map((each, place) => thumbnails(each, place, map, sideWidth)), el("p.dim", say("attention.scales"))],
    main: map ? large(layer, map, width) : el("p.caution", whyAbsent(layer.step)),
  };
}
