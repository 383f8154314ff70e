// The views that are lists: parameters, gradients and findings.
import { bar, el, table } from "./dom.js";
import { remark, section, stepLink } from "./parts.js";
import { count, nameOf, number, say, shapeText } from "./text.js";

export function parametersView(run) {
  const { total, trainable } = run.parameters[0];
  const row = (part) => [
    el("span.name", { style: { "padding-left": `${part.depth * 1.1}rem` } }, part.label),
    el("span.dim", part.type),
    [part.arithmetic, part.shared.length > 0 && el("span.dim", say("parameters.shared", { names: part.shared }))],
    el("b.amount", count(part.total)),
    bar(part.total / (total || 1)),
    part.tensors.map(([label, index]) => stepLink(run.nodes[index], label)),
  ];
  const heads = ["module", "class", "arithmetic", "count", "share", "values"].map((key) => say(`parameters.${key}`));
  return section(
    say("parameters.total", { total: count(total), trainable: count(trainable) }),
    el("p.dim", say("parameters.how")),
    table(heads, run.parameters.map(row)),
  );
}

function gradientTable(run, entries, share) {
  const row = ([index, size]) => {
    const step = run.nodes[index];
    const link = stepLink(step, nameOf(step), undefined, { of: step.grad && "grad" });
    return [link, el("span.dim", shapeText(step.shape)), number(Number(size)), bar(share(Number(size)))];
  };
  return table([say("gradients.step"), say("gradients.shape"), say("gradients.size"), ""], entries.map(row));
}

export function gradientsView(run) {
  const { outputs, parameters } = run.gradients;
  const logs = [...outputs, ...parameters].map(([, size]) => Math.log10(size)).filter(Number.isFinite);
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b), logs[0] ?? 0) - 0.01);
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b), logs[0] ?? 0));
  const share = (size) => (size > 0 ? Math.min(1, (Math.log10(size) - low) / (high - low)) : 0);
  const part = (key, entries) => entries.length > 0 && section(say(key), gradientTable(run, entries, share));
  return [
    el("p.dim", say("gradients.how", { low: `1e${low}`, high: `1e${high}` })),
    el("div.halves", part("gradients.outputs", outputs), part("gradients.parameters", parameters)),
  ];
}

export function findingsView(run) {
  const found = run.remarks.filter((entry) => entry.finding).map((entry) => remark(run, entry, true));
  return section(say("tab.findings"), found.length ? found : el("p", say("findings.none")));
}
