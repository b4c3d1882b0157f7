// The kernels in the order that they run, or sorted by a column. Only the rows in sight exist.

const table = (() => {
  const ROW = 26;
  const [scroller, head, body] = ["table", "table-head", "table-body"].map(byId);
  const label = (step) => [step.title, " ", element("span", { className: "hint" }, step.subtitle)];
  const percentage = (share) => (share ? `${(100 * share).toFixed(1)}%` : "");
  const columns = [
    { name: "Step", className: "narrow", key: (step) => step.time, show: (step) => [step.time] },
    { name: "Nodes", className: "wide", key: (step) => step.title, show: label },
    { name: "Kernel", className: "narrow", key: (step) => step.kernel, show: (step) => [`k${step.kernel}`] },
    amount("Ops", "operations", formatCount),
    amount("Bytes", "bytes", formatBytes),
    ...(isProfiled ? [amount("Time", "seconds", formatSeconds)] : []),
    ...(layers.size ? [{ name: "Bits", className: "", key: (step) => step.precision, show: (step) => [step.precision] }] : []),
    ...(report.layers.some((layer) => layer.share) ? [amount("Error", "error", percentage)] : []),
  ];
  let [sortedBy, direction, rows] = [columns[0], 1, dispatches];

  function amount(name, field, format) {
    return { name, className: "", greatestFirst: true, key: (step) => step[field], show: (step) => [format(step[field])] };
  }

  function row(step, position) {
    const cell = ({ className, show }) => element("div", { className, role: "gridcell" }, ...show(step));
    const properties = { className: "row", role: "row", ariaRowIndex: position + 2, ariaSelected: step === view.chosen };
    const made = element("div", { ...properties, onclick: () => choose(step) }, ...columns.map(cell));
    made.style.top = `${position * ROW}px`;
    made.style.setProperty("--share", `${(100 * cost(step)) / greatestCost}%`);
    return made;
  }

  function draw() {
    const first = Math.floor(scroller.scrollTop / ROW);
    const inSight = rows.slice(first, first + Math.ceil(scroller.clientHeight / ROW) + 1);
    body.replaceChildren(...inSight.map((step, position) => row(step, first + position)));
  }

  /** Applies the search and the order. */
  function arrange() {
    const { key } = sortedBy;
    rows = dispatches.filter((step) => view.matches?.has(step) ?? true);
    rows.sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
    const order = direction > 0 ? "ascending" : "descending";
    columns.forEach((column) => (column.button.ariaSort = column === sortedBy ? order : null));
    const share = totalCost ? `, ${((100 * sum(rows, cost)) / totalCost).toFixed(1)}%` : "";
    const measure = share && (isProfiled ? " of the time" : " of the arithmetic");
    byId("matches").textContent = view.matches ? `${rows.length} of ${dispatches.length}${share}${measure}` : "";
    body.style.height = `${rows.length * ROW}px`;
    Object.assign(scroller, { scrollTop: 0, ariaRowCount: rows.length + 1 });
    draw();
  }

  function sortBy(column) {
    direction = column === sortedBy ? -direction : column.greatestFirst ? -1 : 1;
    sortedBy = column;
    arrange();
  }

  function reveal(step) {
    const top = rows.indexOf(step) * ROW;
    if (top >= 0) scroller.scrollTop = clamp(scroller.scrollTop, top + 2 * ROW - scroller.clientHeight, top);
  }

  /** The row so many after the chosen one. A step that has no row comes before the first. */
  function neighbour(distance) {
    const position = rows.indexOf(view.chosen);
    return rows[clamp(position + distance, 0, rows.length - 1)];
  }

  for (const column of columns) {
    const properties = { className: column.className, role: "columnheader", onclick: () => sortBy(column) };
    head.append((column.button = element("button", properties, column.name)));
  }
  scroller.addEventListener("scroll", draw);
  arrange();
  return { draw, reveal, arrange, neighbour };
})();
