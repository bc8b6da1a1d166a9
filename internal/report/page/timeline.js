/* exported drawTimeline */

// drawTimeline draws a run on a canvas, where ten thousand steps cost no more than ten.
// words formats values, and open is called with a step's number.
function drawTimeline(report, canvas, tip, words, open) {
  const AXIS = 26, COST = 76, RIGHT = 18, MAX_LANES = 24, MIN_SPAN = 20, TROUBLE = 3;
  const at = Date.parse, start = at(report.started);
  const context = canvas.getContext("2d");

  // Time without a pod is squeezed, or a run resumed the next day would be two specks.
  const lives = [];
  for (const pod of report.pods) {
    const from = at(pod.started), to = Math.max(at(pod.ended), from + 1), last = lives.at(-1);
    if (last && from <= last.to) last.to = Math.max(last.to, to);
    else lives.push({ from, to });
  }
  const longestGap = lives.reduce((sum, life) => sum + life.to - life.from, 0) / 25;
  let length = 0;
  lives.forEach((life, i) => {
    life.offset = length + (i ? Math.min(life.from - lives[i - 1].to, longestGap) : 0);
    length = life.offset + life.to - life.from;
  });
  const place = (time) => {
    const life = lives.findLast((l) => l.from <= time) ?? lives[0];
    return life.offset + Math.min(Math.max(time, life.from), life.to) - life.from;
  };

  const names = [...new Set([...report.model_calls, ...report.steps].map((x) => x.conversation))];
  const lane = (name, height) => ({ name, height, marks: [] });
  const pods = lane(`${words.pod}s`, 28), saves = lane("Checkpoints", 22);
  const talks = names.slice(0, MAX_LANES).map((name) => lane(words.conversation(name), names.length > 8 ? 18 : 28));
  if (names.length > MAX_LANES) talks.at(-1).name = `${names.length - MAX_LANES + 1} more`;
  const laneOf = new Map(names.map((name, i) => [name, talks[Math.min(i, MAX_LANES - 1)]]));
  const lanes = [pods, ...talks, saves];
  let costTop = AXIS;
  for (const l of lanes) [l.top, costTop] = [costTop, costTop + l.height];
  const height = costTop + COST + 6;
  canvas.style.height = `${height}px`;

  const mark = (l, from, to, tone, text, more) => {
    const m = { lane: l, from: place(from), to: place(to), tone, text, ...more };
    l.marks.push(m);
    return m;
  };
  report.pods.forEach((pod, i) => mark(pods, at(pod.started), at(pod.ended), "line",
    () => `${words.pod} ${i + 1} on ${pod.host}: ${pod.state}\n${words.sentence(pod.reason)}`, { label: pod.host, died: pod.state === "died" }));
  for (const g of report.generations) mark(saves, at(g.time), at(g.time), "saved", () => `${words.generation} ${g.generation} (${g.trigger})`);
  for (const call of report.model_calls) {
    const l = laneOf.get(call.conversation), lost = call.outcome === "failed" || call.outcome === "refused";
    mark(l, at(call.start), at(call.end), lost ? "bad" : "model", () => words.modelCall(call), { step: call.step });
    for (const f of call.failed_attempts ?? []) {
      mark(l, at(f.start), at(f.end), lost ? "bad" : "recovery", () => `Attempt failed: ${f.cause}\n${words.modelCall(call)}`, { step: call.step });
    }
  }
  const steps = report.steps.map((step) => {
    const from = at(step.released);
    const to = step.seconds === null ? at((report.pods.findLast((p) => at(p.started) <= from) ?? report.pods[0]).ended) : from + step.seconds * 1000;
    return mark(laneOf.get(step.conversation), from, to, step.state === "interrupted" ? "bad" : "tool", () => words.step(step), { step: step.step, thin: true });
  });
  // Trouble is drawn last, so that it shows among thousands of neighbours.
  const trouble = (m) => Number(m.tone === "recovery" || m.tone === "bad");
  for (const l of talks) l.marks.sort((a, b) => trouble(a) - trouble(b));

  // Without any price, the line shows tokens.
  const inDollars = report.priced_usd > 0 || report.cost_usd !== null;
  const amount = inDollars ? words.dollars : words.compact;
  let total = 0;
  const spent = report.model_calls.map((c) => ({ x: place(at(c.end)), y: inDollars ? c.priced_usd : c.tokens.input + c.tokens.output }))
    .sort((a, b) => a.x - b.x).map(({ x, y }) => ({ x, y: (total += y) }));

  let view = { from: 0, to: length }, left = 0, width = 0, chosen = -1, drag = null;
  const toX = (u) => left + ((u - view.from) / (view.to - view.from)) * (width - left - RIGHT);
  const fromX = (x) => view.from + ((x - left) / (width - left - RIGHT)) * (view.to - view.from);

  function draw() {
    width = canvas.clientWidth;
    left = width < 600 ? 92 : 150;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const tones = Object.fromEntries(["model", "tool", "recovery", "bad", "saved", "cost", "line", "inset", "dim", "text"].map((t) => [t, style.getPropertyValue(`--${t}`)]));
    const use = (tone) => { context.fillStyle = context.strokeStyle = tones[tone]; };
    context.font = `11.5px ${style.fontFamily}`;
    context.textBaseline = "middle";
    for (const l of [...lanes, { name: inDollars ? (report.cost_usd === null ? "Known cost" : "Cost") : "Tokens", top: costTop, height: 28 }]) {
      use("line");
      context.fillRect(16, l.top, width - 16 - RIGHT, 0.5);
      use("dim");
      context.fillText(fit(l.name, left - 24), 16, l.top + l.height / 2 + 1);
    }
    use("cost");
    context.fillText(amount(total), 16, costTop + 32);

    context.save();
    context.beginPath();
    context.rect(left - 2, 0, width - left - RIGHT + 9, height);
    context.clip();
    drawAxis(use);
    for (const l of lanes) drawLane(l, use);
    drawCost(use);
    if (chosen >= 0) {
      const m = steps[chosen];
      use("text");
      context.lineWidth = 1.5;
      context.strokeRect(toX(m.from) - 2, m.lane.top + 2, Math.max(toX(m.to) - toX(m.from), 1) + 4, m.lane.height - 3);
    }
    if (drag) {
      use("model");
      context.globalAlpha = 0.15;
      context.fillRect(drag.from, AXIS, drag.to - drag.from, height);
    }
    context.restore();
  }

  function fit(text, room) {
    if (context.measureText(text).width <= room) return text;
    let n = Math.min(text.length, 200);
    while (n > 0 && context.measureText(`${text.slice(0, n)}…`).width > room) n--;
    return n ? `${text.slice(0, n)}…` : "";
  }

  function drawAxis(use) {
    const least = ((view.to - view.from) / (width - left)) * 84;
    const gaps = [10, 20, 50, 100, 200, 500, ...[1, 2, 5, 10, 15, 30].flatMap((n) => [n * 1e3, n * 6e4]), ...[1, 2, 6, 12, 24].map((n) => n * 36e5)];
    const gap = gaps.sort((a, b) => a - b).find((g) => g >= least) ?? Math.ceil(least / 864e5) * 864e5;
    let free = 0;
    lives.forEach((life, i) => {
      if (i) {
        const from = toX(place(lives[i - 1].to));
        use("inset");
        context.fillRect(from, AXIS + 1, toX(life.offset) - from, height - AXIS - 7);
        use("dim");
        const pause = words.duration((life.from - lives[i - 1].to) / 1000).replace(/([hm]) .*/, "$1"), room = toX(life.offset) - from - context.measureText(pause).width;
        if (room > 0) context.fillText(pause, from + room / 2, saves.top + saves.height / 2 + 1);
      }
      const first = life.from + Math.max(view.from - life.offset, 0), last = Math.min(life.to, life.from + view.to - life.offset);
      for (let t = Math.ceil((first - start) / gap) * gap; start + t <= last; t += gap) {
        const x = toX(place(start + t)), label = words.elapsed(t, gap < 1000), room = context.measureText(label).width;
        use("line");
        context.fillRect(x, AXIS - 4, 0.5, height - AXIS - 2);
        use("dim");
        const from = Math.min(Math.max(x - room / 2, left), width - RIGHT - room);
        if (from >= free) {
          context.fillText(label, from, AXIS / 2);
          free = from + room + 12;
        }
      }
    });
  }

  function drawLane(l, use) {
    for (const m of l.marks) {
      if (m.to < view.from || m.from > view.to) continue;
      const x = Math.max(toX(m.from), left - 9), full = Math.min(toX(m.to), width) - x;
      const w = Math.max(full > 4 ? full - 1 : full, trouble(m) ? TROUBLE : l === saves ? 1.5 : 0.75);
      const inset = l === saves ? 7 : l.height * (m.thin ? 0.32 : 0.2);
      use(m.tone);
      if (w < 4) context.fillRect(x, l.top + inset, w, l.height - 2 * inset + 1);
      else {
        context.beginPath();
        context.roundRect(x, l.top + inset, w, l.height - 2 * inset + 1, 2);
        context.fill();
      }
      if (m.label) {
        use("text");
        context.fillText(fit(m.label, w - 20), Math.max(x, left) + 6, l.top + l.height / 2 + 1);
      }
      if (m.died && m.to <= view.to) {
        const end = toX(m.to), y = l.top + l.height / 2;
        use("bad");
        context.fillRect(end - 0.5, l.top + l.height, 1, height - l.top - l.height - 6);
        context.lineWidth = 2.5;
        context.stroke(new Path2D(`M${end - 5} ${y - 5}l10 10m0 -10l-10 10`));
      }
    }
  }

  function drawCost(use) {
    const floor = costTop + COST, toY = (y) => floor - (total ? y / total : 0) * (COST - 12);
    const line = new Path2D();
    let y = floor;
    line.moveTo(left - 9, y);
    for (const p of spent) {
      if (p.x > view.to) break;
      const x = Math.max(toX(p.x), left - 9);
      line.lineTo(x, y);
      line.lineTo(x, (y = toY(p.y)));
    }
    line.lineTo(width - RIGHT, y);
    use("cost");
    context.lineWidth = 1.5;
    context.stroke(line);
    line.lineTo(width - RIGHT, floor);
    context.globalAlpha = 0.12;
    context.fill(line);
    context.globalAlpha = 1;
  }

  function show(from, span) {
    span = Math.min(Math.max(span, MIN_SPAN), length);
    from = Math.min(Math.max(from, 0), length - span);
    view = { from, to: from + span };
    draw();
  }

  function zoom(factor) {
    const span = (view.to - view.from) * factor;
    const centre = chosen >= 0 && steps[chosen].from >= view.from && steps[chosen].from <= view.to ? steps[chosen].from : (view.from + view.to) / 2;
    show(centre - span / 2, span);
  }

  function tell(text, x, y) {
    tip.textContent = text;
    tip.style.left = `${Math.max(Math.min(x, width - tip.offsetWidth - 8), 8)}px`;
    tip.style.top = `${Math.min(y, height - tip.offsetHeight)}px`;
  }

  function choose(index) {
    if (!steps.length) return;
    chosen = Math.min(Math.max(index, 0), steps.length - 1);
    const m = steps[chosen], span = view.to - view.from;
    show(m.from < view.from || m.from > view.to ? m.from - span / 2 : view.from, span);
    tell(m.text(), toX(m.from), m.lane.top + m.lane.height + 4);
  }

  function markAt({ offsetX: x, offsetY: y }) {
    const marks = lanes.find((l) => x >= left && y >= l.top && y < l.top + l.height)?.marks ?? [];
    // Trouble is drawn on top and wider than it lasted, so it has the first claim to the pointer.
    const distance = (m) => Math.max(toX(m.from) - x, x - Math.max(toX(m.to), toX(m.from) + (trouble(m) ? TROUBLE : 0)), 0) - (trouble(m) ? 1 : 0);
    const fromCentre = (m) => Math.abs((toX(m.from) + Math.max(toX(m.to), toX(m.from) + TROUBLE)) / 2 - x);
    return marks.filter((m) => distance(m) <= 4).sort((a, b) => distance(a) - distance(b) || fromCentre(a) - fromCentre(b))[0];
  }

  canvas.onpointerdown = (e) => {
    drag = { from: e.offsetX, to: e.offsetX };
    canvas.setPointerCapture(e.pointerId);
  };
  canvas.onpointermove = (e) => {
    if (drag) {
      drag.to = e.offsetX;
      tip.textContent = "";
      return draw();
    }
    const m = markAt(e), u = fromX(e.offsetX);
    const sum = e.offsetY > costTop && e.offsetX >= left ? `${amount(spent.findLast((p) => p.x <= u)?.y ?? 0)} so far` : "";
    canvas.style.cursor = m?.step ? "pointer" : "";
    tell(m?.text() ?? sum, e.offsetX + 12, e.offsetY + 16);
  };
  canvas.onpointerup = (e) => {
    if (!drag) return;
    const from = fromX(Math.min(drag.from, drag.to)), to = fromX(Math.max(drag.from, drag.to)), moved = Math.abs(drag.to - drag.from) > 5;
    drag = null;
    if (moved) return show(from, to - from);
    draw();
    const step = markAt(e)?.step;
    if (step) open(step);
  };
  canvas.onpointerleave = canvas.onpointercancel = canvas.onblur = () => {
    drag = null;
    tip.textContent = "";
  };
  canvas.onkeydown = (e) => {
    const action = {
      ArrowRight: () => choose(chosen + 1),
      ArrowLeft: () => choose(chosen - 1),
      PageDown: () => choose(chosen + 50),
      PageUp: () => choose(chosen - 50),
      Home: () => choose(0),
      End: () => choose(steps.length),
      Enter: () => chosen >= 0 && open(steps[chosen].step),
      Escape: () => (tip.textContent = ""),
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
      0: () => show(0, length),
    }[e.key];
    if (!action || e.ctrlKey || e.metaKey || e.altKey) return;
    e.preventDefault();
    action();
  };
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return { zoom, showAll: () => show(0, length) };
}
