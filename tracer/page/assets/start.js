// The first screen: what this run is, how to read the page, and the lesson's notes in order.
import { page } from "./data.js";
import { button, el, table } from "./dom.js";
import { remark, runChoice, section, shapeChips, stepLink, tokenRow } from "./parts.js";
import { visit } from "./state.js";
import { tokensAlong } from "./tensor.js";
import { count, say, words } from "./text.js";

const MOST_ENDS = 4;
const MOST_TOKENS = 24;

function end(run, index) {
  const step = run.nodes[index];
  const origin = step.shape.map(() => 0);
  const tokens = step.role === "input" && origin.map((_, axis) => tokensAlong(run, step, axis, origin)).find(Boolean);
  const shown = tokens?.length > MOST_TOKENS ? [...tokens.slice(0, MOST_TOKENS), "…"] : tokens;
  return el("div.end", stepLink(step), shown ? tokenRow(shown) : shapeChips(step));
}

function inAndOut(run) {
  const row = (key, content) => content.length > 0 && [el("dt", say(key)), el("dd", content)];
  const ends = (steps) => steps.slice(0, MOST_ENDS).map((index) => end(run, index));
  const written = run.generation.map((entry) => entry.token);
  return el(
    "dl.ends",
    row("start.runs", page.runs.length > 1 ? [runChoice()] : []),
    row("start.in", ends(run.inputs)),
    written.length ? row("start.wrote", [tokenRow(written)]) : row("start.out", ends(run.outputs)),
  );
}

function guide() {
  const tip = (key, at) => el("li", el("span.numeral", at + 1), el("b", say(`start.${key}`)), say(`start.${key}-how`));
  return el("ol.guide", ["open", "walk", "click"].map(tip));
}

function leftOut(run) {
  const { cut, dropped, tables } = run.left_out;
  const lines = [
    ...words(run.notices),
    cut + dropped > 0 && say("start.cut", { cut, dropped, mb: page.megabytes }),
    tables > 0 && say("start.tables", { count: tables }),
  ].filter(Boolean);
  const shown = lines.map((line) => el("p.dim", line));
  return lines.length > 0 && section(say("start.left-out"), shown);
}

export function startView(run) {
  const first = run.nodes[run.walk[0]];
  const facts = { model: run.model, steps: count(run.walk.length), parameters: count(run.parameters[0].total) };
  const general = run.remarks.filter((entry) => entry.step === null && entry.kind === "note");
  const tour = run.remarks.filter((entry) => entry.step !== null && entry.kind === "note");
  const held = run.remarks.filter((entry) => entry.kind === "holds").map((entry) => remark(run, entry, true));
  const trouble = run.remarks.filter((entry) => entry.finding || entry.kind === "fails");
  const lessonTable = ({ title, columns, rows }, label) => {
    const cells = rows.map((row) =>
      row.map(words).map((cell) => (/^[·░▒▓█ ]+$/.test(cell) ? el("pre.name", cell) : cell)),
    );
    return section([page.runs.length > 1 && el("span.badge", label), words(title)], table(columns.map(words), cells));
  };
  return el(
    "div.start",
    el("h1", words(run.title) || run.model),
    el("p.lead", say("start.lead", facts)),
    trouble.map((entry) => remark(run, entry, true)),
    inAndOut(run),
    guide(),
    first && button(say("start.begin"), () => visit(first), { class: "primary" }),
    general.map((entry) => remark(run, entry)),
    tour.length > 0 &&
      section(
        say("start.notes"),
        tour.map((entry) => remark(run, entry, true)),
      ),
    held.length > 0 && el("details", el("summary", say("start.held", { count: held.length })), held),
    page.runs.map((each) => each.tables.map((entry) => lessonTable(entry, each.label))),
    leftOut(run),
    el("p.dim", say("start.keys")),
  );
}
