// Generation, a token at a time: the slider, the candidates for each token, and what each one cost.
import { cached } from "./data.js";
import { bar, button, el, reveal, table } from "./dom.js";
import { section } from "./parts.js";
import { chosen, go, visit } from "./state.js";
import { count, number, say } from "./text.js";

const sliders = new WeakMap();

export const chosenToken = (run) => chosen("token", run.generation.length, run.generation.length - 1);

/** One slider serves for good, since a new one would end the drag. */
export function showSlider(slot, run) {
  const pick = (token) => go({ token, cell: undefined });
  const oninput = ({ target }) => pick(target.value);
  const slider = cached(sliders, run, () => el("input", { type: "range", max: run.generation.length - 1, oninput }));
  const at = chosenToken(run);
  const chip = ({ token }, place) =>
    button(token, () => pick(place), { class: ["token", place > at && "later"], "aria-pressed": place === at });
  if (!slider.isConnected) slot.replaceChildren(el("b"), slider, el("span.tokens"));
  slider.value = at;
  slider.ariaLabel = say("generation.token", { at: at + 1, total: run.generation.length });
  slot.firstChild.textContent = slider.ariaLabel;
  slot.lastChild.replaceChildren(...run.generation.map(chip));
  reveal(slot.lastChild, slot.lastChild.children[at]);
}

export function generationView(run) {
  const at = chosenToken(run);
  const entry = run.generation[at];
  const candidate = ({ token, probability }) => [
    el("span.token", { "aria-current": token === entry.token }, token),
    number(probability),
    bar(probability),
  ];
  const most = run.generation.reduce((high, each) => Math.max(high, each.multiply_adds), 1);
  const cost = (each, place) => [
    el("span.token", { "aria-current": place === at }, each.token),
    each.cache_length,
    count(each.multiply_adds),
    bar(each.multiply_adds / most),
  ];
  const first = run.walk.map((index) => run.nodes[index]).find((step) => step.top === entry.top_call);
  const heads = (...keys) => [...keys.map((key) => say(`generation.${key}`)), ""];
  return el(
    "div.halves",
    section(
      say("generation.candidates"),
      el("p.dim", say("generation.candidates-how")),
      table(heads("word", "probability"), entry.candidates.map(candidate)),
      first && button(say("generation.walk"), () => visit(first), { class: "primary" }),
    ),
    section(
      say("generation.cost"),
      el("p.dim", say("generation.cost-how")),
      table(heads("word", "cache", "multiply-adds"), run.generation.map(cost)),
    ),
  );
}
