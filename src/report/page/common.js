// The data, the selection, and what all the panels share. Text from the model only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const { steps, buffers } = report;
const dispatches = steps.filter((step) => step.kind === "dispatch");
/** The quantized layers, by node. A number follows the name of a node's later ones. */
const layers = new Map();
for (const layer of report.layers) {
  const node = layer.name.replace(/, \d+$/, "");
  layers.set(node, [...(layers.get(node) ?? []), layer]);
}
const isProfiled = dispatches.some((step) => step.seconds !== null);

/** Enough for a concatenation, and a bound on the edges of a tensor that many steps write and many read. */
const MOST_WRITERS = 256;

/** A title leaves these out, unless the step does nothing else. */
const MOVEMENT = /^(reshape|transpose|(un)?squeeze|flatten|expand(_dims)?|(strided_)?slice|split(_v)?|weight)$/i;

/** `matches` is the set of steps that the search finds, or null. */
const view = { chosen: steps[0], matches: null, colors: {} };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function scaled(value, base, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(base) + 1e-9)));
  const shown = value / base ** power;
  return `${shown >= 1000 ? Math.round(shown) : Number(shown.toPrecision(3))}${units[power]}`;
}
const formatBytes = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const formatCount = (count) => scaled(count, 1000, ["", " k", " M", " G", " T"]);
const formatSeconds = (seconds) => scaled(seconds * 1e9, 1000, [" ns", " µs", " ms", " s"]);
const sum = (list, of) => list.reduce((all, item) => all + of(item), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** What a step costs: its time if that was measured, or else its arithmetic. */
const cost = (step) => (isProfiled ? step.seconds : step.operations) ?? 0;
const totalCost = sum(dispatches, cost);
const greatestCost = dispatches.reduce((most, step) => Math.max(most, cost(step)), 0) || 1;

function factList(list, facts) {
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", { title: value }, value));
  list.append(...facts.filter(Boolean).map(fact));
  return list;
}

function describeBuffer(buffer) {
  return `b${buffer.id} ${buffer.type}, ${formatBytes(buffer.bytes)} ${buffer.name ?? ""}`.trimEnd();
}

/** A node reads `Conv node "name"`, `the Conv node that gives "name"` or `CONV_2D "name"`. */
function nameStep(step) {
  if (step.kind === "dispatch") {
    const operator = (node) => node.replace(/^the /, "").split(" ")[0];
    const computing = step.nodes.filter((node) => !MOVEMENT.test(operator(node)));
    const nodes = computing.length ? computing : step.nodes;
    const operators = new Set(nodes.map(operator));
    const title = [...operators].join(" + ") || "copy";
    step.title = step.reads.length ? title : `fill for ${title}`;
    step.subtitle = nodes[0]?.match(/"(.*)"/)?.[1] ?? "";
    const own = step.nodes.flatMap((node) => layers.get(node) ?? []);
    step.precision = [...new Set(own.map((layer) => layer.precision))].join(", ");
    step.error = own.reduce((total, layer) => total + layer.share, 0);
  } else {
    step.title = step.kind;
    step.subtitle = step.name;
  }
  const kernel = step.kind === "dispatch" ? `k${step.kernel}` : step.kind;
  step.text = [kernel, step.name, step.region?.part, step.precision, ...step.nodes].join(" ").toLowerCase();
}

/** A step follows those that wrote what it reads. The first of a branch or a loop also follows its opener. */
function linkSteps() {
  const entered = new Set();
  buffers.forEach((buffer, id) => Object.assign(buffer, { id, writers: [], readers: [], latest: [] }));
  steps.forEach((step, id) => {
    const producers = new Set(step.reads.flatMap((read) => buffers[read].latest));
    const part = step.region && `${step.region.opener} ${step.region.part}`;
    if (part && !entered.has(part)) producers.add(steps[step.region.opener]);
    entered.add(part);
    Object.assign(step, { id, producers: [...producers], consumers: [] });
    producers.forEach((producer) => producer.consumers.push(step));
    step.reads.forEach((read) => buffers[read].readers.push(step));
    for (const buffer of step.writes.map((written) => buffers[written])) {
      buffer.writers.push(step);
      buffer.latest = step.reads.includes(buffer.id) ? [step] : [...buffer.latest.slice(-MOST_WRITERS), step];
    }
    nameStep(step);
  });
}
linkSteps();

/** Clears a canvas and fits it to an element. The context counts in CSS pixels. */
function freshContext(canvas, { clientWidth, clientHeight }) {
  Object.assign(canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
  Object.assign(canvas.style, { width: `${clientWidth}px`, height: `${clientHeight}px` });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** `find` gives the step and the tooltip at a point of the canvas, and `drag` is told of each movement. */
function handlePointer(canvas, find, drag) {
  const tooltip = byId("tooltip");
  let dragged = 0;
  canvas.addEventListener("pointerdown", (event) => {
    dragged = 0;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const found = event.buttons ? null : find(event.offsetX, event.offsetY);
    if (event.buttons) {
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      drag(event.movementX, event.movementY);
    }
    canvas.style.cursor = found ? "pointer" : "grab";
    tooltip.hidden = !found;
    tooltip.textContent = found?.tooltip;
    tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${Math.max(0, event.clientY - tooltip.offsetHeight - 8)}px`;
  });
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  canvas.addEventListener("click", (event) => dragged < 5 && choose(find(event.offsetX, event.offsetY)?.step));
}
