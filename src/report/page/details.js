// All that is known of the chosen step: its nodes, its buffers and its code.

const details = (() => {
  const MOST_LINKS = 8;
  /** Longer code stays plain, since each coloured word is an element. */
  const MOST_COLOURED_CHARACTERS = 40_000;
  const TOKEN = /\b(?:(for|if|else|in|let|return|static|const|void|kernel|barrier)|(\d[\w.]*)|(\w+(?=\()))\b/g;
  const panel = byId("details");

  function links(word, others) {
    const link = (other) => element("a", { href: `#${other.id}`, title: other.subtitle }, stepName(other));
    const stepName = (other) => (other.kind === "dispatch" ? `step ${other.time}` : other.kind);
    const more = others.length > MOST_LINKS ? [` and ${others.length - MOST_LINKS} more`] : [];
    return others.length ? [element("span", { className: "hint" }, ` ${word}`), ...others.slice(0, MOST_LINKS).map(link), ...more] : [];
  }

  function list(heading, items) {
    const made = element("ul");
    items.forEach((item) => made.append(element("li", {}, ...item)));
    return items.length ? [element("h3", {}, heading), made] : [];
  }

  function bufferItem(buffer, word, others) {
    const place = buffer.place ? ` at ${buffer.place.offset}` : buffer.role === "weights" ? " of weights" : "";
    return [describeBuffer(buffer) + place, ...links(word, others.filter((other) => other !== view.chosen))];
  }

  function coloured(code) {
    const made = element("pre", { tabIndex: 0 });
    let done = 0;
    for (const match of code.slice(0, MOST_COLOURED_CHARACTERS).matchAll(TOKEN)) {
      const className = match[1] ? "keyword" : match[2] ? "number" : "call";
      made.append(code.slice(done, match.index), element("span", { className }, match[0]));
      done = match.index + match[0].length;
    }
    made.append(code.slice(done));
    return made;
  }

  function facts(step) {
    const { limits } = report;
    const percent = (share) => `${(100 * share).toFixed(1)}%`;
    const hasRates = limits && step.seconds > 0;
    return factList(element("dl"), [
      ["Operations", formatCount(step.operations)],
      ["Bytes", formatBytes(step.bytes)],
      isProfiled && ["Time", formatSeconds(step.seconds)],
      totalCost > 0 && [isProfiled ? "Of all time" : "Of all arithmetic", percent(cost(step) / totalCost)],
      hasRates && ["Of the arithmetic limit", percent(step.operations / step.seconds / limits.operations_per_second)],
      hasRates && ["Of the memory limit", percent(step.bytes / step.seconds / limits.memory_bytes_per_second)],
    ]);
  }

  function code(step) {
    const sharing = dispatches.filter((other) => other.kernel === step.kernel && other !== step);
    return [
      element("h3", {}, `Kernel k${step.kernel}, as ${report.language}`),
      element("p", {}, ...links("Also runs at", sharing)),
      coloured(report.kernels[step.kernel]),
    ];
  }

  function show(step) {
    const isDispatch = step.kind === "dispatch";
    const region = step.region ? links(`in the ${step.region.part} part of`, [steps[step.region.opener]]) : [];
    panel.replaceChildren(
      element("h2", {}, isDispatch ? step.title : `${step.title} ${step.subtitle}`),
      element("p", { className: "hint" }, `Step ${step.time}`, ...region),
      ...(isDispatch ? [facts(step)] : []),
      ...list("Nodes of the model", step.nodes.map((node) => [node])),
      ...list("Reads", step.reads.map((id) => bufferItem(buffers[id], "from", buffers[id].writers))),
      ...list("Writes", step.writes.map((id) => bufferItem(buffers[id], "for", buffers[id].readers))),
      ...(isDispatch ? code(step) : []),
    );
    panel.scrollTop = 0;
  }

  return { show };
})();
