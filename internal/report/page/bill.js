/* exported showBill */
/* global el, fill, words, link, pill, table */

// showBill says where the money went, what broke the cache, which results cost most, and how the context grew.
function showBill(report, section) {
  const parts = [
    ["uncached_input_usd", "Uncached input"], ["cache_write_usd", "Cache writes"], ["cache_read_usd", "Cache reads"], ["output_usd", "Output"],
    ["server_tools_usd", "Server tools"], ["discarded_usd", "Thrown away"], ["other_usd", "Other"],
  ].filter(([key]) => report.spending[key] > 0);
  const dollars = (usd) => (usd === 0 ? "–" : words.dollars(usd));
  const stepLink = (step) => link(`#step-${step}`, `Step ${step}`);
  const heading = (title, help) => el("div", "bar", el("h2", "", title), help && el("span", "help", help));
  const shareRow = (name, s) => [name, (s.cost_estimated ? "~" : "") + words.dollars(s.cost_usd), ...parts.map(([key]) => dollars(s.spending[key]))];
  const named = (kind, name) => [el("span", "dim", `${kind} `), name];

  section.hidden = !report.context.length && !report.priced_usd;
  if (report.priced_usd > 0) {
    const guessed = report.dearest_models && `Estimated: ${report.dearest_models.join(", ")} is counted at its maker's dearest price. Give its own with --prices.`;
    fill(section, [heading("Where the money went", guessed), table(["For", "Cost", ...parts.map(([, name]) => name)], [
      shareRow("All", report),
      ...report.by_model.map((s) => shareRow(named("Model", s.name), s)),
      ...(report.by_conversation.length > 1 ? report.by_conversation : []).map((s) => shareRow(named("Conversation", words.conversation(s.name)), s)),
    ])]);
  }
  if (report.context.length > 1) {
    fill(section, [heading("Context", "Input tokens, call by call. Each conversation has a line, and a dot marks a cache break."), contextPlot(report)]);
  }
  if (report.cache_breaks.length) {
    const sum = report.cache_breaks.reduce((usd, b) => usd + (b.usd ?? 0), 0);
    fill(section, [heading("Cache breaks", `${words.count(report.cache_breaks.length, "call")} paid again for a cached prompt${sum > 0 ? `, ${words.dollars(sum)} in all` : ""}.`),
      table(["Call", "Cost", "Tokens", "Cause"], [...report.cache_breaks].sort((a, b) => b.usd - a.usd).map((b) =>
        [b.step ? stepLink(b.step) : words.time(b.time), dollars(b.usd), words.compact(b.tokens), [pill("warn", b.cause), " ", b.detail]]))]);
  }
  if (report.costly_results.length) {
    fill(section, [heading("Results that cost most", "A result is paid for as input to every call after it."),
      table(["Result of", "Cost", "Tokens", "Calls", "Tool"], report.costly_results.map((c) =>
        [stepLink(c.step), dollars(c.usd), `~${words.compact(c.tokens)}`, String(c.calls), el("span", "mono", `${c.tool} ${c.gist ?? ""}`)]))]);
  }
}

// contextPlot stretches to any width. Its lines and dots keep their thickness, and its labels are outside it.
function contextPlot(report) {
  const sizes = report.context, peak = sizes.reduce((most, s) => Math.max(most, s.tokens), 1);
  const svg = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const plot = svg("svg", {
    viewBox: `0 0 ${sizes.length - 1} 100`, preserveAspectRatio: "none", width: "100%", height: 140, overflow: "visible", role: "img",
    "aria-label": `The context's size: ${sizes[0].tokens} tokens at first, ${peak} at most, ${sizes.at(-1).tokens} at the end`,
  });
  const draw = (d, colour, width) => plot.append(svg("path", {
    d, fill: "none", stroke: `var(--${colour})`, "stroke-width": width, "stroke-linecap": "round", "stroke-linejoin": "round", "vector-effect": "non-scaling-stroke",
  }));
  const point = (i) => `${i} ${(100 - (100 * sizes[i].tokens) / peak).toFixed(2)}`;
  const lines = new Map(), broke = new Set(report.cache_breaks.map((b) => b.time + b.conversation));
  sizes.forEach((s, i) => lines.set(s.conversation, lines.has(s.conversation) ? `${lines.get(s.conversation)}L${point(i)}` : `M${point(i)}h0`));
  draw([0, 50, 100].map((y) => `M0 ${y}H${sizes.length - 1}`).join(""), "line", 1);
  const [first, ...others] = lines.values();
  draw(others.join(""), "tool", 2);
  draw(first, "model", 2);
  draw(sizes.map((s, i) => (broke.has(s.time + s.conversation) ? `M${point(i)}h0` : "")).join(""), "warn", 9);

  const axis = el("div", "help", [peak, peak / 2, 0].map((tokens) => el("span", "", words.compact(Math.round(tokens)))));
  const box = el("div", "", axis, plot), hint = el("p", "bar help", `${words.count(sizes.length, "call")}; the largest had ${words.count(peak, "token")}.`);
  Object.assign(axis.style, { display: "grid", alignContent: "space-between", textAlign: "right", margin: "-9px 0" });
  Object.assign(box.style, { display: "grid", gridTemplateColumns: "auto 1fr", gap: "10px", padding: "10px 24px 4px 16px" });
  plot.onpointermove = (e) => {
    const { left, width } = plot.getBoundingClientRect(), s = sizes[Math.round(((e.clientX - left) / width) * (sizes.length - 1))];
    if (s) hint.textContent = `${s.step ? `Step ${s.step}` : words.time(s.time)}, ${words.conversation(s.conversation)}: ${words.count(s.tokens, "token")}, ${words.compact(s.cached)} from the cache.`;
  };
  return el("div", "", box, hint);
}
