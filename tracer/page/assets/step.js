// One step: what it does, its line of code, its numbers, and the arithmetic behind the selected one.
import { arithmetic, formula, sourceViews } from "./arithmetic.js";
import { button, choice, el } from "./dom.js";
import { remark, shapeChips, sourceLine, stepLink } from "./parts.js";
import { currentCell, go, state } from "./state.js";
import { fetchTensor, held, tensorView, whyAbsent } from "./tensor.js";
import { count, lookUp, nameOf, say, shortName, words } from "./text.js";
import { advance, neighbour, noted } from "./walk.js";

function stepper(run, step) {
  const move = (key, indices, by) =>
    button(say(key), () => advance(indices, by), {
      disabled: by > 0 && !neighbour(run, indices, by) ? "" : undefined,
      class: key === "step.next" && "primary",
      "data-key": key,
    });
  const at = run.walk.findLastIndex((index) => index <= step.index) + 1;
  return el(
    "div.stepper",
    el("span.dim", say("step.place", { at: count(at), total: count(run.walk.length) })),
    move("step.previous", run.walk, -1),
    move("step.next", run.walk, 1),
    noted(run).length > 0 && move("step.next-note", noted(run), 1),
  );
}

function title(step) {
  const [, path, last] = nameOf(step).match(/^(.*[.:])?(.*)$/s);
  return el("h1.name", el("span.path", path), last, step.label && el("span.label", words(step.label)));
}

function about(run, step) {
  const origin = run.nodes[step.origin];
  const sentence = say(origin.role === "op" ? `kind.${origin.kind}` : `role.${origin.role}`);
  const marks = step.marks.map((mark) => lookUp(`page.mark.${mark}`)).filter(Boolean);
  const alias = step.index !== step.origin && [say(`role.${step.role}`), " ", stepLink(origin, shortName(origin))];
  const badge = origin.role === "op" && el("span.badge", origin.op);
  const cautions = marks.map((mark) => el("p.caution", mark));
  return [
    el("div.about", el("div", el("p", badge, sentence), alias && el("p.dim", alias), cautions), sourceLine(run, step)),
    formula(run, origin),
  ];
}

export async function stepView(run, step, { width }) {
  const part = state.of === "grad" && step.grad ? "grad" : "value";
  const found = await fetchTensor(run, step, part);
  const cell = found && held(found, currentCell(step.shape));
  const sums = found && part === "value" && (await arithmetic(run, step, cell));
  const parts = ["value", "grad"].map((each) => [each, say(`step.${each}`)]);
  const remarks = run.remarks.filter((entry) => run.nodes[entry.step]?.origin === step.origin);
  const operands = run.nodes[step.origin].sources.map((index) => stepLink(run.nodes[index]));
  return [
    el("div.top", title(step), stepper(run, step)),
    about(run, step),
    remarks.map((entry) => entry.kind !== "holds" && remark(run, entry)),
    el(
      "div.controls",
      shapeChips(step),
      el("span.summary", words(part === "grad" ? step.grad_summary : step.summary)),
      step.grad && choice("of", parts, part, (of) => go({ of: of === "grad" ? of : undefined })),
    ),
    found
      ? tensorView(found, cell, { width, lines: 6, select: (other) => go({ cell: other }) })
      : el("p.caution", whyAbsent(step, part)),
    part === "grad" && el("p.dim", say("step.grad-how")),
    sums?.lines,
    sums?.sources?.size
      ? await sourceViews(run, sums.sources, width)
      : operands.length > 0 && el("p.operands", say("step.operands"), operands),
    remarks.map((entry) => entry.kind === "holds" && remark(run, entry)),
  ];
}
