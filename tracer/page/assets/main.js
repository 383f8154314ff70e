// The frame of the page, and the choice of what fills it.
import { attentionView } from "./attention.js";
import { darkSystem, isDark } from "./colour.js";
import { compareView } from "./compare.js";
import { open, page } from "./data.js";
import { showDiagram } from "./diagram.js";
import { button, choice, el, rem, reveal } from "./dom.js";
import { generationView, showSlider } from "./generation.js";
import { findingsView, gradientsView, parametersView } from "./lists.js";
import { runChoice } from "./parts.js";
import { startView } from "./start.js";
import { currentRun, currentStep, go, state, watch } from "./state.js";
import { stepView } from "./step.js";
import { language, say } from "./text.js";
import { onKey } from "./walk.js";

const app = document.getElementById("app");
const [header, slider, side, main] = [el("header"), el("div.slider"), el("aside"), el("main")];
let latest = 0;
let subject;

const stepsView = (run, room) => (currentStep() ? stepView(run, currentStep(), room) : startView(run));

// `show` gives the content of the main panel, or of both panels.
const VIEWS = {
  steps: { offered: () => true, show: stepsView },
  compare: { offered: () => page.comparison, show: (_, room) => compareView(room) },
  attention: { offered: (run) => run.attention.length, show: attentionView, slides: true },
  generation: { offered: (run) => run.generation.length, show: generationView, slides: true },
  gradients: { offered: (run) => run.gradients, show: gradientsView },
  parameters: { offered: (run) => run.parameters[0].total, show: parametersView },
  findings: { offered: (run) => run.checked || run.remarks.some((entry) => entry.finding), show: findingsView },
};

function showHeader(run, views) {
  const home = () => go({ view: page.opens, step: undefined, cell: undefined, open: undefined, pair: undefined }, true);
  const tabs = views.map((view) => [view, say(`tab.${view}`)]);
  const languages = Object.keys(page.text).map((lang) => [lang, page.text[lang].page.language]);
  const theme = isDark() ? "light" : "dark";
  const parts = [
    button(run.name || run.model, home, { class: "home", title: say("home") }),
    el(
      "nav",
      choice("view", tabs, state.view, (view) => go({ view, cell: undefined }, true)),
    ),
    state.view !== "compare" && runChoice(),
    choice("lang", languages, language(), (lang) => go({ lang })),
    button(say(theme), () => go({ theme }), { "data-key": "theme" }),
  ];
  header.replaceChildren(...parts.filter(Boolean));
}

function replace(panel, content) {
  panel.replaceChildren(el("div.content", content));
}

async function draw() {
  const turn = ++latest;
  const run = currentRun();
  const views = Object.keys(VIEWS).filter((view) => VIEWS[view].offered(run));
  if (!views.includes(state.view)) state.view = state.step === undefined ? page.opens : "steps";
  const focused = document.activeElement?.dataset.key;
  document.documentElement.lang = language();
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  app.className = `view-${state.view}`;
  app.ariaBusy = "true";
  showHeader(run, views);
  slider.hidden = !(VIEWS[state.view].slides && run.generation.length);
  if (!slider.hidden) showSlider(slider, run);
  const room = { width: main.clientWidth - 2.5 * rem(), sideWidth: side.clientWidth - 2 * rem() };
  const content = await VIEWS[state.view].show(run, room);
  if (turn !== latest) return;
  if (state.view === "steps") showDiagram(side, run, currentStep());
  else replace(side, content.side);
  replace(main, content.main ?? content);
  const shown = `${state.view} ${state.step} ${state.pair}`;
  if (shown !== subject) main.scrollTop = 0;
  subject = shown;
  const picked = side.querySelector("[aria-current=true]:not(.crumbs *), .thumbnails [aria-pressed=true]");
  if (picked) reveal(side, picked);
  if (focused) app.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
  app.ariaBusy = "false";
}

open().then(() => {
  app.replaceChildren(header, slider, side, main);
  addEventListener("keydown", onKey);
  addEventListener("resize", draw);
  darkSystem.addEventListener("change", draw);
  watch(draw);
});
