// The header, the search, the theme and the keyboard.

const COLORS = "raised line text muted edge accent chosen written port temporary control".split(" ");
const search = byId("search");
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

function drawAll() {
  [graph, table, arena].forEach((panel) => panel.draw());
}

/** The address names the step, so that a link to it can be shared. */
function choose(step) {
  if (!step) return;
  view.chosen = step;
  byId("tooltip").hidden = true;
  [graph, table, arena].forEach((panel) => panel.reveal(step));
  details.show(step);
  drawAll();
  history.replaceState(null, "", `#${step.id}`);
}

/** A canvas takes no CSS variables, so each is resolved on an element. */
function readColors() {
  const probe = document.body.appendChild(element("i"));
  for (const name of COLORS) {
    probe.style.color = `var(--${name})`;
    view.colors[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  drawAll();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : darkScheme.matches) ? "light" : "dark";
  readColors();
}

function applySearch() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  view.matches = words.length ? new Set(steps.filter(({ text }) => words.every((word) => text.includes(word)))) : null;
  table.arrange();
  choose(view.matches && !view.matches.has(view.chosen) ? (table.neighbour(0) ?? [...view.matches][0]) : view.chosen);
  drawAll();
}

const moveBy = (rows) => () => choose(table.neighbour(rows));
const KEYS_IN_SEARCH = {
  ArrowDown: moveBy(1),
  ArrowUp: moveBy(-1),
  Enter: () => byId("table").focus(),
  Escape: () => {
    search.value = "";
    search.blur();
    applySearch();
  },
};
const KEYS = {
  ...KEYS_IN_SEARCH,
  Enter: null,
  j: moveBy(1),
  k: moveBy(-1),
  PageDown: moveBy(20),
  PageUp: moveBy(-20),
  Home: moveBy(-Infinity),
  End: moveBy(Infinity),
  ArrowLeft: () => choose(view.chosen.producers[0]),
  ArrowRight: () => choose(view.chosen.consumers[0]),
  "/": () => search.select(),
  "+": () => graph.zoomBy(1.25),
  "-": () => graph.zoomBy(0.8),
  t: switchTheme,
};

function handleKey(event) {
  const scrollsCode = event.target.closest("#details") && /^(Arrow|Page|Home|End)/.test(event.key);
  const action = (event.target === search ? KEYS_IN_SEARCH : KEYS)[event.key];
  if (!action || scrollsCode || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function fillHeader() {
  const sizes = report.sizes.map(([name, value]) => `${name} = ${value}`).join(", ");
  byId("name").textContent = report.name;
  byId("target").textContent = report.target;
  factList(byId("totals"), [
    ["Dispatches", dispatches.length],
    ["Kernels", report.kernels.length],
    ["Operations", formatCount(sum(dispatches, (step) => step.operations))],
    ["Weights", formatBytes(report.weights_bytes)],
    ["Arena", formatBytes(report.shown_arena_bytes)],
    isProfiled && ["Time", formatSeconds(totalCost)],
    sizes && ["Figures are for", sizes],
    sizes && ["Largest arena", report.arena_bytes === null ? "unbounded" : formatBytes(report.arena_bytes)],
  ]);
}

const stepInAddress = () => steps[parseInt(location.hash.slice(1))];

fillHeader();
readColors();
choose(stepInAddress() ?? dispatches[0] ?? steps[0]);
search.addEventListener("input", applySearch);
byId("theme").addEventListener("click", switchTheme);
byId("zoom-in").addEventListener("click", KEYS["+"]);
byId("zoom-out").addEventListener("click", KEYS["-"]);
darkScheme.addEventListener("change", readColors);
document.addEventListener("keydown", handleKey);
addEventListener("hashchange", () => choose(stepInAddress()));
addEventListener("resize", drawAll);
