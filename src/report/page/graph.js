// The fused graph. Only what is in sight is drawn, so its size does not matter.

const graph = (() => {
  const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [172, 42, 186, 68, 14];
  const [scroller, extent, canvas] = ["graph", "graph-extent", "graph-canvas"].map(byId);
  const rows = assignRows();
  const columns = assignColumns();
  let zoom = 1;

  /**
   * A step lies under its producers, and one that has none just over its first reader. A branch or a loop lies under
   * all that comes before it, and over its own steps.
   */
  function assignRows() {
    let bottom = 0;
    for (const step of steps) {
      const least = ["if", "loop"].includes(step.kind) ? bottom : (steps[step.region?.opener]?.row ?? -1) + 1;
      step.row = step.producers.reduce((row, producer) => Math.max(row, producer.row + 1), least);
      bottom = Math.max(bottom, step.row + 1);
    }
    for (const step of steps.filter((own) => !own.producers.length && own.consumers.length)) {
      step.row = step.consumers.reduce((row, consumer) => Math.min(row, consumer.row), Infinity) - 1;
    }
    const found = [];
    for (const step of steps) {
      step.lastRow = step.consumers.reduce((row, consumer) => Math.max(row, consumer.row), step.row + 1);
      (found[step.row] ??= []).push(step);
    }
    return found;
  }

  /** A step keeps its column until its last reader, so no edge crosses a step. Returns how many there are. */
  function assignColumns() {
    const freeFrom = [];
    rows.forEach((inRow, row) => {
      const isFree = (column) => column >= 0 && (freeFrom[column] ?? 0) <= row;
      const leftmost = (step) => step.producers.reduce((least, { column }) => Math.min(least, column), Infinity);
      let firstFree = 0;
      for (const step of inRow.sort((a, b) => leftmost(a) - leftmost(b) || a.id - b.id)) {
        while (!isFree(firstFree)) firstFree++;
        const above = leftmost(step);
        step.column = step.producers.length && isFree(above) && above <= firstFree + 1 ? above : firstFree;
        freeFrom[step.column] = step.lastRow;
      }
    });
    return freeFrom.length;
  }

  const fullWidth = (columns - 1) * COLUMN + WIDTH + 2 * MARGIN;
  const left = (step) => Math.max(0, (scroller.clientWidth / zoom - fullWidth) / 2) + MARGIN + step.column * COLUMN;
  const top = (row) => MARGIN + row * ROW;

  function shortened(context, text, room) {
    let kept = text.slice(0, 40);
    if (kept === text && context.measureText(kept).width <= room) return text;
    while (kept && context.measureText(`${kept}…`).width > room) kept = kept.slice(0, -1);
    return `${kept}…`;
  }

  function drawEdge(context, from, to, firstRow) {
    const [x, end, bottom] = [left(from) + WIDTH / 2, left(to) + WIDTH / 2, top(to.row)];
    const [bend, isChosen] = [bottom - (ROW - HEIGHT), from === view.chosen || to === view.chosen];
    context.strokeStyle = isChosen ? view.colors.accent : view.colors.edge;
    context.lineWidth = isChosen ? 2 : 1.2;
    context.setLineDash(to.region?.opener === from.id ? [4, 3] : []);
    context.beginPath();
    context.moveTo(x, top(Math.max(from.row, firstRow - 1)) + HEIGHT);
    context.lineTo(x, bend);
    context.bezierCurveTo(x, bottom - 8, end, bend + 4, end, bottom - 4);
    context.stroke();
    context.setLineDash([]);
    context.stroke(new Path2D(`M${end - 3} ${bottom - 6} l3 5 l3 -5`));
  }

  function drawStep(context, step) {
    const { colors } = view;
    const [x, y, isChosen] = [left(step), top(step.row), step === view.chosen];
    const isPort = ["input", "output", "state"].includes(step.kind);
    const outline = isPort ? colors.port : step.region || step.kind !== "dispatch" ? colors.control : colors.edge;
    context.globalAlpha = view.matches && !view.matches.has(step) && !isChosen ? 0.3 : 1;
    context.fillStyle = isChosen ? colors.chosen : colors.raised;
    context.strokeStyle = isChosen ? colors.accent : outline;
    context.lineWidth = isChosen ? 2 : 1;
    context.beginPath();
    context.roundRect(x, y, WIDTH, HEIGHT, step.kind === "dispatch" ? 5 : 14);
    context.fill();
    context.stroke();
    context.fillStyle = colors.written;
    context.fillRect(x + 9, y + HEIGHT - 5, ((WIDTH - 18) * cost(step)) / greatestCost, 2.5);
    if (zoom > 0.4) {
      context.fillStyle = colors.text;
      context.font = "600 12px system-ui, sans-serif";
      context.fillText(shortened(context, step.title, WIDTH - 18), x + 9, y + 17);
      context.fillStyle = colors.muted;
      context.font = "11px system-ui, sans-serif";
      const subtitle = step.region ? `${step.region.part}: ${step.subtitle}` : step.subtitle;
      context.fillText(shortened(context, subtitle, WIDTH - 18), x + 9, y + 32);
    }
    context.globalAlpha = 1;
  }

  function resize() {
    extent.style.width = `${Math.max(fullWidth * zoom, scroller.clientWidth)}px`;
    extent.style.height = `${Math.max(top(rows.length) * zoom, scroller.clientHeight)}px`;
  }

  function draw() {
    resize();
    const context = freshContext(canvas, scroller);
    context.translate(-scroller.scrollLeft, -scroller.scrollTop);
    context.scale(zoom, zoom);
    const first = Math.floor(scroller.scrollTop / zoom / ROW) - 1;
    const last = first + Math.ceil(scroller.clientHeight / zoom / ROW) + 2;
    const near = steps.filter((step) => step.row <= last && step.lastRow >= first);
    for (const from of near) {
      // Those that end further down look the same from here.
      const below = from.consumers.find((to) => to.row > last);
      const shown = from.consumers.filter((to) => to === below || (to.row >= first && to.row <= last));
      shown.forEach((to) => drawEdge(context, from, to, first));
    }
    const isInSight = (x) => x + WIDTH * zoom > 0 && x < scroller.clientWidth;
    for (const step of near) {
      if (step.row >= first && isInSight(left(step) * zoom - scroller.scrollLeft)) drawStep(context, step);
    }
  }

  function reveal(step) {
    resize();
    const [x, y] = [left(step) * zoom - scroller.scrollLeft, top(step.row) * zoom - scroller.scrollTop];
    const [roomX, roomY] = [scroller.clientWidth - WIDTH * zoom, scroller.clientHeight - HEIGHT * zoom];
    scroller.scrollBy(x < 0 || x > roomX ? x - roomX / 2 : 0, y < 0 || y > roomY ? y - roomY / 2 : 0);
  }

  function zoomBy(factor) {
    const [halfWidth, halfHeight] = [scroller.clientWidth / 2, scroller.clientHeight / 2];
    const [x, y] = [(scroller.scrollLeft + halfWidth) / zoom, (scroller.scrollTop + halfHeight) / zoom];
    zoom = clamp(zoom * factor, 0.1, 2);
    resize();
    scroller.scrollTo(x * zoom - halfWidth, y * zoom - halfHeight);
    draw();
  }

  function find(offsetX, offsetY) {
    const [x, y] = [(offsetX + scroller.scrollLeft) / zoom, (offsetY + scroller.scrollTop) / zoom];
    const isUnder = (step) => x >= left(step) && x <= left(step) + WIDTH && y <= top(step.row) + HEIGHT;
    const step = rows[Math.floor((y - MARGIN) / ROW)]?.find(isUnder);
    return step && { step, tooltip: step.nodes.slice(0, 12).join("\n") || `${step.title} ${step.subtitle}` };
  }

  function zoomByWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY / 400));
  }

  zoom = clamp(scroller.clientWidth / fullWidth, 0.8, 1);
  handlePointer(canvas, find, (x, y) => scroller.scrollBy(-x, -y));
  scroller.addEventListener("scroll", draw);
  scroller.addEventListener("wheel", zoomByWheel, { passive: false });
  return { draw, reveal, zoomBy };
})();
