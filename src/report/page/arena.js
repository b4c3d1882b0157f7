// The arena: time runs to the right, and addresses upwards. A buffer is a rectangle for as long as it is needed.

const arena = (() => {
  const [LEFT, RIGHT, TOP, BOTTOM] = [66, 10, 10, 20];
  const [frame, canvas] = ["arena", "arena-canvas"].map(byId);
  const placed = buffers.filter((buffer) => buffer.place);
  const [duration, size] = [report.last_time + 1, Math.max(1, report.shown_arena_bytes)];
  let [start, span] = [0, duration];

  const width = () => frame.clientWidth - LEFT - RIGHT;
  const xOf = (time) => LEFT + ((time - start) / span) * width();
  const yOf = (offset) => TOP + (1 - offset / size) * (frame.clientHeight - TOP - BOTTOM);

  function rectangle({ place, bytes }) {
    const [x, y] = [xOf(place.first), yOf(place.offset + bytes)];
    return [x, y, Math.max(1, xOf(place.last + 1) - x), Math.max(1.5, yOf(place.offset) - y)];
  }

  function drawBuffer(context, buffer, color) {
    const [x, y, w, h] = rectangle(buffer);
    if (x > frame.clientWidth || x + w < LEFT) return;
    context.fillStyle = color;
    context.fillRect(x, y, w > 3 ? w - 1 : w, h > 3 ? h - 1 : h);
  }

  function drawAxes(context) {
    Object.assign(context, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
    for (const offset of [0, size / 2, size]) {
      context.fillStyle = view.colors.muted;
      context.fillText(formatBytes(offset), LEFT - 6, yOf(offset));
      context.fillStyle = view.colors.line;
      context.fillRect(LEFT, yOf(offset), width(), 1);
    }
    Object.assign(context, { fillStyle: view.colors.muted, textAlign: "center" });
    const rough = Math.max(1, (span * 70) / width());
    const interval = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
    for (let time = Math.ceil(start / interval) * interval; time + 0.5 < start + span; time += interval) {
      context.fillText(time, xOf(time + 0.5), frame.clientHeight - BOTTOM / 2);
    }
  }

  function draw() {
    const { colors, chosen } = view;
    const context = freshContext(canvas, frame);
    drawAxes(context);
    context.rect(LEFT, 0, width(), frame.clientHeight);
    context.clip();
    context.fillStyle = colors.chosen;
    context.fillRect(xOf(chosen.time), 0, Math.max(2, width() / span), frame.clientHeight - BOTTOM);
    placed.forEach((buffer) => drawBuffer(context, buffer, buffer.role === "temporary" ? colors.temporary : colors.port));
    for (const [ids, color] of [[chosen.reads, colors.accent], [chosen.writes, colors.written]]) {
      ids.filter((id) => buffers[id].place).forEach((id) => drawBuffer(context, buffers[id], color));
    }
  }

  function moveTo(time) {
    start = clamp(time, 0, duration - span);
    draw();
  }

  function reveal({ time }) {
    if (time < start || time + 1 > start + span) start = clamp(time - span / 2, 0, duration - span);
  }

  function find(pointX, pointY) {
    const buffer = placed.findLast((own) => {
      const [x, y, w, h] = rectangle(own);
      return pointX >= Math.max(x, LEFT) && pointX <= x + w && pointY >= y && pointY <= y + h;
    });
    if (!buffer) return null;
    const [{ offset, first, last }, step] = [buffer.place, buffer.writers[0] ?? buffer.readers[0]];
    const source = step ? `\n${step.title} ${step.subtitle}` : "";
    return { step, tooltip: `${describeBuffer(buffer)}\nat offset ${offset}, from step ${first} to ${last}${source}` };
  }

  function zoomByWheel(event) {
    event.preventDefault();
    const share = clamp((event.offsetX - LEFT) / width(), 0, 1);
    const time = start + share * span;
    span = clamp(span * Math.exp(event.deltaY / 300), Math.min(8, duration), duration);
    moveTo(time - share * span + (event.deltaX * span) / width());
  }

  /** The most bytes that are needed at once, which no packing without overlap can beat. */
  function peak() {
    const changes = new Float64Array(duration + 1);
    for (const { place, bytes } of placed) {
      changes[place.first] += bytes;
      changes[place.last + 1] -= bytes;
    }
    let [alive, most] = [0, { bytes: 0, time: 0 }];
    changes.forEach((change, time) => {
      alive += change;
      if (alive > most.bytes) most = { bytes: alive, time };
    });
    return most;
  }

  const { bytes, time } = peak();
  byId("arena-note").textContent = `At most ${formatBytes(bytes)} are alive, at step ${time}`;
  handlePointer(canvas, find, (x) => moveTo(start - (x * span) / width()));
  canvas.addEventListener("wheel", zoomByWheel, { passive: false });
  return { draw, reveal };
})();
