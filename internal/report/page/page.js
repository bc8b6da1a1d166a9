/* global drawTimeline */

const byID = (id) => document.getElementById(id);
const report = JSON.parse(byID("data").textContent);

// visible spells out the characters that would hide, or reorder, the text around them.
const visible = (text) => text.replace(/[^\P{Cc}\t\n]|\p{Bidi_Control}/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// el is the only way in which the report reaches the page, and a string can only become text.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  return fill(node, children);
}

function fill(node, children) {
  for (const child of children.flat()) if (child) node.append(typeof child === "string" ? visible(child) : child);
  return node;
}

const link = (href, text) => Object.assign(el("a", "", text), { href });
const pill = (tone, text) => el("span", `pill ${tone}`, text);
// An agent that ends with an error has finished too, but must not look like a success.
const toneOf = (state, pod) => (state === "finished" && pod?.exit_code ? "warn" : state);
const since = (time) => Date.parse(time) - Date.parse(report.started);
const lasted = (from, to) => words.duration((Date.parse(to) - Date.parse(from)) / 1000);
const conversations = new Set(report.model_calls.map((c) => c.conversation.split("/")[0]));
const wholeNumbers = new Intl.NumberFormat("en"), shortNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const words = {
  count: (n, noun) => `${wholeNumbers.format(n)} ${noun}${n === 1 ? "" : "s"}`,
  compact: (n) => shortNumbers.format(n),
  sentence: (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`,
  time: (time) => new Date(time).toISOString().slice(0, 19).replace("T", " "),
  dollars(usd) {
    if (usd === null) return "unknown";
    return usd > 0 && usd < 0.00005 ? "<$0.0001" : `$${usd.toFixed(usd === 0 || usd >= 1 ? 2 : 4)}`;
  },
  duration(seconds) {
    if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
    if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
    const s = Math.round(seconds);
    return s < 3600 ? `${Math.floor(s / 60)}m ${s % 60}s` : `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  },
  elapsed(ms, exact) {
    const two = (n) => String(Math.floor(n) % 60).padStart(2, "0"), s = Math.max(ms, 0) / 1000;
    return `${s >= 3600 ? `${Math.floor(s / 3600)}:${two(s / 60)}` : Math.floor(s / 60)}:${two(s)}${exact ? (s % 1).toFixed(2).slice(1) : ""}`;
  },
  conversation(name) {
    const [id, subagent] = name.split("/"), short = (s) => s.replace(/^([0-9a-f]{8})[0-9a-f-]{8,}$/, "$1");
    return visible(subagent ? `${conversations.size > 1 ? `${short(id)} ` : ""}↳ ${short(subagent)}` : short(id));
  },
  usage: (u) => `${wholeNumbers.format(u.tokens.input)} tokens in, ${wholeNumbers.format(u.tokens.output)} out${u.tokens_estimated ? " (estimated)" : ""}`,
  modelCall: (c) => visible(`${c.model || "Model call"}: ${c.outcome}${c.cause ? ` (${c.cause})` : ""}, ${lasted(c.start, c.end)}\n${words.usage(c)}; cost ${words.dollars(c.cost_usd)}`),
  step: (s) => visible(`Step ${s.step}: ${s.state}${s.seconds === null ? "" : `, ${words.duration(s.seconds)}`}\n${s.calls.slice(0, 4).map((c) => `${c.name} ${c.gist ?? ""}`).join("\n")}`),
};

function showTotals() {
  const tile = (name, value, ...lines) => el("div", "", el("dt", "", name), el("dd", "value", value), lines.filter(Boolean).map((line) => el("dd", "help", line)));
  const { recoveries, tokens, steps } = report, about = report.tokens_estimated ? "~" : "";
  const files = new Set(steps.flatMap((s) => s.changed)).size;
  fill(byID("totals"), [
    tile("Cost", report.cost_usd === null ? "Unknown" : about + words.dollars(report.cost_usd),
      report.unpriced_models ? `No price for ${report.unpriced_models.join(", ")}` : words.count(report.model_calls.length, "model call"),
      report.cost_usd === null && report.priced_usd > 0 && `The rest cost ${words.dollars(report.priced_usd)}`, about && "Some tokens are estimated"),
    tile("Time", lasted(report.started, report.ended), `${words.duration(report.model_seconds)} in the model`, `${words.duration(report.tool_seconds)} in tools`),
    tile("Steps", wholeNumbers.format(steps.length), `${words.count(files, "file")} changed`, `in ${words.count(report.pods.length, "pod")}`),
    tile("Tokens", about + words.compact(tokens.input + tokens.output), `${words.compact(tokens.input)} in`, `${words.compact(tokens.output)} out`),
    tile("Cache hit rate", `${Math.round(report.cache_hit_rate * 100)}%`, `${words.compact(tokens.cache_read)} read`, `${words.compact(tokens.cache_write)} written`),
    tile("Recovered", words.count(recoveries.calls_saved, "call"),
      recoveries.failed_attempts > 0 ? `at ${recoveries.cost_usd === null ? "an unknown cost" : words.dollars(recoveries.cost_usd)} and ${words.duration(recoveries.seconds)}` : "No attempt failed",
      recoveries.calls_lost > 0 && `${words.count(recoveries.calls_lost, "call")} given up`,
      recoveries.steps_restored > 0 && `${words.count(recoveries.steps_restored, "step")} restored`),
  ]);
}

function showWarnings() {
  const item = (tone, title, step, ...text) => el("li", tone, pill(tone, title), el("span", "", ...text), step && link(`#step-${step}`, `Step ${step}`));
  const titles = { loop: "Loop", limit_near: "Near a limit", limit_reached: "Limit", price_unknown: "No price", call_repeated: "Repeated" };
  fill(byID("warnings"), [
    report.interrupted.map((c) => item("bad", "Interrupted", c.step, el("span", "mono", `${c.name} ${c.gist ?? ""}`.trim()),
      ` may have run. Its file changes ${c.until_restore ? "stay until a restore or an undo" : c.files === "partial" ? "may be partial" : "are undone"}.`, c.repeated_in && ` It was repeated in step ${c.repeated_in}.`)),
    report.undos.map((u) => item("", "Undo", u.undone_steps[0] ?? u.redone_steps[0], words.sentence(u.text))),
    report.alarms.map((a) => item("warn", titles[a.kind] ?? "Alarm", a.step, words.sentence(a.message))),
    report.notes.map((note) => item("", "Note", 0, note)),
  ]);
}

const origins = new Map(report.model_calls.map((c) => [c.step, c]));
const repeats = new Set(report.interrupted.map((c) => c.repeated_in));

function badges(step) {
  return [
    step.state !== "finished" && pill({ interrupted: "bad", running: "running" }[step.state] ?? "", step.state),
    step.calls.some((c) => c.failed) && pill("bad", "failed"),
    step.undone && pill("", "undone"),
    repeats.has(step.step) && pill("warn", "repeated"),
    origins.get(step.step)?.failed_attempts && pill("warn", "recovered"),
  ].filter(Boolean);
}

function stepRow(step) {
  const [first] = step.calls, more = step.changed.length - 1 + (step.more_changed ?? 0), marks = badges(step);
  const node = el("details", "", el("summary", "row",
    el("span", "dim", String(step.step)),
    el("span", "dim", words.elapsed(since(step.released))),
    el("span", "", el("span", "name clip", first?.name), first?.gist && el("span", "mono clip", first.gist), step.calls.length > 1 && pill("", `+${step.calls.length - 1}`), marks),
    el("span", "", step.changed.length > 0 && el("span", "mono clip", step.changed[0]), more > 0 && pill("", `+${more}`)),
    el("span", "dim", step.seconds !== null && words.duration(step.seconds)),
    el("span", "dim", words.dollars(step.cost_usd))));
  node.id = `step-${step.step}`;
  node.firstChild.tabIndex = -1;
  node.ontoggle = () => node.children.length === 1 && node.append(stepBody(step));
  return { step, node, trouble: marks.length > 0 };
}

function stepBody(step) {
  const origin = origins.get(step.step), fact = (text) => text && el("span", "", text);
  const trace = step.trace_id && (report.trace_url
    ? Object.assign(link(report.trace_url.replaceAll("{trace_id}", encodeURIComponent(step.trace_id)), "Open the trace"), { target: "_blank", rel: "noreferrer" })
    : fact(`Trace ${step.trace_id}`));
  let unchanged = step.generation ? "It changed no file." : "No checkpoint holds what it changed.";
  if (step.changes_unknown) unchanged = "What it changed is not known, since no earlier state is there to compare with.";
  return el("div", "body",
    el("p", "facts", fact(`${words.time(step.released)} UTC`), fact(`Conversation ${step.conversation}`), fact(origin?.model), fact(origin && words.usage(origin)),
      fact(origin?.failed_attempts && `Recovered from ${origin.failed_attempts.map((f) => f.cause).join(", ")}`), fact(step.generation && `Generation ${step.generation}`), trace),
    step.calls.map(callBox),
    step.shared_with && el("p", "help", `These changes were saved together with those of ${step.shared_with.length > 1 ? "steps" : "step"} ${step.shared_with.join(", ")}.`),
    step.diff?.map(patchBox) ?? el("p", "help", unchanged),
    step.more_changed && el("p", "help", `${words.count(step.more_changed, "more path")} changed.`));
}

function callBox(call) {
  return el("div", "box",
    el("div", "caption", el("span", "name clip", call.name), el("span", "mono dim clip", call.id), call.failed && pill("bad", "failed")),
    call.arguments && el("div", "arguments", argumentCells(call.arguments)),
    call.omitted && el("p", "help", words.sentence(call.omitted)));
}

function argumentCells(text) {
  try {
    // A number too long for JavaScript would be shown wrong.
    const value = /\d{16}/.test(text) ? null : JSON.parse(text);
    if (value?.constructor === Object) {
      return Object.entries(value).flatMap(([key, v]) => [el("pre", "dim", key), el("pre", "", typeof v === "string" ? v : JSON.stringify(v))]);
    }
  } catch {
    // They are cut short, or are not JSON.
  }
  return el("pre", "", text);
}

function patchBox(patch) {
  const counts = { added: 0, removed: 0 };
  let number = 0;
  const lines = (patch.hunks ?? "").split(/\r?\n/).slice(0, -1).map((text) => {
    const kind = { "+": "added", "-": "removed", "@": "hunk", "\\": "dim" }[text[0]] ?? "", line = el("span", kind, text);
    if (kind === "hunk") number = Number(/\+(\d+)/.exec(text)[1]);
    if (kind === "added" || kind === "") line.dataset.line = number++;
    if (kind in counts) counts[kind]++;
    return line;
  });
  return el("div", "box",
    el("div", "caption", el("span", "mono clip", patch.path), pill("", patch.change), patch.hunks && [el("span", "mono plus", `+${counts.added}`), el("span", "mono minus", `−${counts.removed}`)]),
    patch.hunks ? el("pre", "diff", lines) : el("p", "help", `No diff: ${patch.omitted}.`));
}

// showSteps returns a function that opens a step by its number.
function showSteps() {
  const GROUP = 100, ROW_HEIGHT = 35;
  const rows = report.steps.map(stepRow), list = byID("steps");
  const filter = byID("filter"), onlyChanges = byID("only-changes"), onlyTrouble = byID("only-trouble");
  let shown = [], current = null;

  // The list is one stop for the Tab key, and the arrows move within it.
  function makeCurrent(row) {
    if (current) current.node.firstChild.tabIndex = -1;
    if ((current = row)) current.node.firstChild.tabIndex = 0;
  }

  function render() {
    const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => (row.text ??= [row.step.state, ...row.step.calls.flatMap((c) => [c.name, c.arguments]), ...row.step.changed].join(" ").toLowerCase());
    shown = rows.filter((row) => (!onlyChanges.checked || row.step.changed.length) && (!onlyTrouble.checked || row.trouble) && wanted.every((word) => text(row).includes(word)));
    list.replaceChildren();
    for (let i = 0; i < shown.length; i += GROUP) {
      const group = el("div", "group", shown.slice(i, i + GROUP).map((row) => row.node));
      group.style.containIntrinsicHeight = `auto ${group.children.length * ROW_HEIGHT}px`;
      list.append(group);
    }
    byID("shown").textContent = shown.length === rows.length ? words.count(rows.length, "step") : `${wholeNumbers.format(shown.length)} of ${words.count(rows.length, "step")}`;
    makeCurrent(shown[0]);
  }

  filter.oninput = onlyChanges.onchange = onlyTrouble.onchange = render;
  list.addEventListener("focusin", (e) => makeCurrent(shown.find((row) => row.node.contains(e.target))));
  list.onkeydown = (e) => {
    if (e.target.tagName !== "SUMMARY" || e.ctrlKey || e.metaKey || e.altKey) return;
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity }[e.key];
    if (move) shown[Math.min(Math.max(shown.indexOf(current) + move, 0), shown.length - 1)].node.firstChild.focus();
    else if (e.key === "ArrowRight" || e.key === "ArrowLeft") current.node.open = e.key === "ArrowRight";
    else return;
    e.preventDefault();
  };
  document.onkeydown = (e) => {
    if (e.key !== "/" || e.target === filter) return;
    e.preventDefault();
    filter.focus();
  };
  render();

  return (number) => {
    const row = rows.find((r) => r.step.step === number);
    if (!row) return;
    if (!shown.includes(row)) {
      filter.value = "";
      onlyChanges.checked = onlyTrouble.checked = false;
      render();
    }
    row.node.open = true;
    row.node.ontoggle();
    row.node.firstChild.focus({ preventScroll: true });
    row.node.scrollIntoView();
  };
}

function showTables() {
  const row = (...cells) => el("tr", "", cells.map((cell) => el("td", "", cell)));
  fill(byID("pods"), report.pods.map((pod, i) => row([el("span", "dim", `${i + 1} `), pod.host], words.time(pod.started), lasted(pod.started, pod.ended),
    pod.restored_generation ? `Generation ${pod.restored_generation}` : "Its own files", [pill(toneOf(pod.state, pod), pod.state), words.sentence(pod.reason)])));
  if (!report.pods.length) fill(byID("generations"), report.generations.map((g) => row(String(g.generation), words.time(g.time), g.trigger)));
}

function showPage() {
  const recorded = report.pods.length > 0;
  document.querySelector("main").hidden = false;
  for (const id of ["totals", "timeline-section", "pods-section"]) byID(id).hidden = !recorded;
  byID("steps-section").hidden = !report.steps.length;
  byID("generations-section").hidden = recorded;

  fill(byID("run"), [report.run_id]);
  fill(byID("state"), [report.state]).className = `pill ${toneOf(report.state, report.pods.at(-1))}`;
  fill(byID("reason"), [words.sentence(report.reason)]);
  fill(byID("command"), [report.command_text && `$ ${report.command_text}`]);
  fill(byID("footer"), [`Started ${words.time(report.started)} UTC`, report.workspace && ` in ${report.workspace}`, ". ",
    report.prices && `Prices are the provider's own where it reports them, and else from the configuration or ${report.prices}.`]);
  showWarnings();
  showTables();
  if (!recorded) return;

  showTotals();
  const open = showSteps(), openLinked = (hash) => open(Number(/^#step-(\d+)$/.exec(hash)?.[1]));
  const timeline = drawTimeline(report, byID("timeline"), byID("tip"), words, open);
  byID("zoom-in").onclick = () => timeline.zoom(0.5);
  byID("zoom-out").onclick = () => timeline.zoom(2);
  byID("zoom-all").onclick = timeline.showAll;
  // A second click on the same link changes no hash.
  byID("warnings").onclick = (e) => e.target.hash && openLinked(e.target.hash);
  // Not before the load, at which the browser takes the focus to the link's target itself.
  window.onhashchange = window.onload = () => openLinked(location.hash);
}

showPage();
