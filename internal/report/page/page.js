/* global byID, changeBoxes, drawTimeline, el, failureText, fill, lasted, link, pill, report, showBill, showSteps, some, table, traceLink, words */

// An agent that ends with an error has finished too, but must not look like a success.
const toneOf = (state, pod) => (state === "finished" && pod?.exit_code ? "warn" : state);

function showSection(name, ...content) {
  fill(byID(`${name}-section`), content).hidden = false;
}

function showHeader() {
  fill(byID("run"), [report.run_id]);
  fill(byID("state"), [report.state]).className = `pill ${toneOf(report.state, report.pods.at(-1))}`;
  fill(byID("reason"), [words.sentence(report.reason), report.cause && report.state !== "finished" && [" ", pill("", report.cause)], report.exit_code && [" ", pill("", `exit code ${report.exit_code}`)]]);
  fill(byID("dates"), [`This page was written at ${words.time(report.written)} UTC. The run was last heard from at ${words.time(report.ended)} UTC`,
    report.state === "running" ? `, ${lasted(report.ended, report.written)} earlier. One that is killed counts as running for three minutes.` : "."]);
  fill(byID("command"), [report.command_text && `$ ${report.command_text}`]);
  fill(byID("labels"), Object.entries(report.labels).map(([key, value]) => el("span", "", `${key}=${value}`)));
  fill(byID("footer"), [`Started ${words.time(report.started)} UTC`, report.workspace && ` in ${report.workspace}`, ". ",
    report.prices && `Prices are the provider's own where it reports them, and else from the configuration or ${report.prices}.`]);
}

function showStory() {
  const part = (tone, title, text, otherwise) => el("div", `said ${tone}`, el("h2", "eyebrow", title), el("p", text ? "prose" : "prose dim", text || otherwise));
  if (report.conversation_recorded) {
    showSection("story", part("model", "Task", report.task, "No prompt is on record."),
      part(report.answer ? "finished" : "warn", "Final answer", report.answer, report.state === "running" ? "There is none yet." : "The agent gave none."));
  } else if (report.model_calls.length) showSection("story", part("", "Task", "", words.sentence(report.not_recorded)));
}

function showTotals() {
  const tile = (name, value, ...lines) => el("div", "", el("dt", "", name), el("dd", "value", value), lines.filter(Boolean).map((line) => el("dd", "help", line)));
  const { recoveries, tokens, steps } = report, about = report.tokens_estimated ? "~" : "";
  const files = new Set(steps.flatMap((s) => s.changed.slice(0, s.changed.length - (s.folded ?? 0)))).size;
  const changed = `${steps.some((s) => s.more_changed) ? "over " : ""}${words.count(files, "file")} changed`;
  fill(byID("totals"), [
    tile("Cost", report.cost_usd === null ? "Unknown" : (report.cost_estimated ? "~" : "") + words.dollars(report.cost_usd),
      report.unpriced_models ? `No price for ${report.unpriced_models.join(", ")}` : words.count(report.model_calls.length, "model call"),
      report.cost_usd === null && report.priced_usd > 0 && `The rest cost ${words.dollars(report.priced_usd)}`, about && "Some tokens are estimated"),
    tile("Time", lasted(report.started, report.ended), `${words.duration(report.model_seconds)} in the model`, `${words.duration(report.tool_seconds)} in tools`),
    tile("Steps", steps.length.toLocaleString("en"), report.diff ? link("#changes-section", changed) : changed, report.commits.length > 0 && words.count(report.commits.length, "commit"),
      `in ${words.count(report.pods.length, words.pod.toLowerCase())}`),
    tile("Tokens", about + words.compact(tokens.input + tokens.output), `${words.compact(tokens.input)} in`, `${words.compact(tokens.output)} out`),
    tile("Cache hit rate", `${Math.round(report.cache_hit_rate * 100)}%`, `${words.compact(tokens.cache_read)} read`, `${words.compact(tokens.cache_write)} written`),
    tile("Recovered", words.count(recoveries.calls_saved, "call"),
      recoveries.failed_attempts > 0 ? `at ${recoveries.cost_usd === null ? "an unknown cost" : words.dollars(recoveries.cost_usd)} and ${words.duration(recoveries.seconds)}` : "No attempt failed",
      recoveries.calls_lost > 0 && `${words.count(recoveries.calls_lost, "call")} given up`,
      recoveries.steps_restored > 0 && `${words.count(recoveries.steps_restored, "step")} restored`),
  ]);
}

function showWarnings() {
  const titles = { loop: "Loop", limit_near: "Near a limit", limit_reached: "Limit", price_unknown: "No price", price_estimated: "Estimated", call_repeated: "Repeated" };
  const all = [
    ...report.interrupted.map((c) => ["bad", "Interrupted", c.step, el("span", "mono", `${c.name} ${c.gist ?? ""}`.trim()),
      ` may have run. Its file changes ${c.until_restore ? "stay until a restore or an undo" : c.files === "partial" ? "may be partial" : "are undone"}.`, c.repeated_in && ` It was repeated in step ${c.repeated_in}.`]),
    ...report.alarms.map((a) => ["warn", titles[a.kind] ?? "Alarm", a.step, words.sentence(a.message)]),
    ...report.restarts.map((r) => ["warn", "Restarted", 0, `The agent was resumed at ${words.time(r.time)} UTC. Cause: ${r.cause}.`]),
    ...report.undos.map((u) => ["", "Undo", u.undone_steps[0] ?? u.redone_steps[0], words.sentence(u.text)]),
    ...report.notes.map((note) => ["", "Note", 0, note]),
  ];
  fill(byID("warnings"), some(all, ([tone, title, step, ...text]) => el("li", tone, pill(tone, title), el("span", "", ...text), step && link(`#step-${step}`, `Step ${step}`)),
    100, (button) => el("li", "", button)));
}

function showTables() {
  if (report.failed_calls.length) {
    showSection("failures", table(["Time (UTC)", "Conversation", "Status and cause", "Request", "Error"], report.failed_calls.map((c) => [
      words.time(c.time), words.conversation(c.conversation), pill("bad", failureText(c)), el("span", "mono", c.request_id),
      [c.error, c.attempts > 1 && ` (${c.attempts} attempts)`, " ", traceLink(c.trace_id, "Trace")]])));
  }
  if (report.pods.length) {
    fill(byID("pods-title"), [`${words.pod}s`]);
    showSection("pods", table([words.pod, "Started (UTC)", "Lasted", "From", "End"], report.pods.map((pod, i) => [
      [el("span", "dim", `${i + 1} `), pod.host], words.time(pod.started), lasted(pod.started, pod.ended),
      pod.restored_generation ? `${words.generation} ${pod.restored_generation}` : "Its own files", [pill(toneOf(pod.state, pod), pod.state), " ", words.sentence(pod.reason)]])));
  } else showSection("generations", table(["Generation", "Time (UTC)", "Trigger"], report.generations.map((g) => [String(g.generation), words.time(g.time), g.trigger])));
}

function showChanges() {
  if (!report.diff && !report.commits.length && !report.diff_omitted) return;
  showSection("changes", el("div", "stack", changeBoxes(report.commits, report.diff, 5), report.diff_omitted && el("p", "help", `The run's diff is not whole: ${report.diff_omitted}.`)));
}

function showPage() {
  document.querySelector("main").hidden = false;
  showHeader();
  showWarnings();
  showTables();
  if (!report.pods.length) return;

  showStory();
  showTotals();
  showChanges();
  showSection("timeline");
  if (report.steps.length || report.turns.length > 1) showSection("steps");
  showBill(report, byID("bill-section"));
  const open = showSteps(), openLinked = (hash) => open(Number(/^#step-(\d+)$/.exec(hash)?.[1]));
  const timeline = drawTimeline(report, byID("timeline"), byID("tip"), words, open);
  byID("zoom-in").onclick = () => timeline.zoom(0.5);
  byID("zoom-out").onclick = () => timeline.zoom(2);
  byID("zoom-all").onclick = timeline.showAll;
  // A second click on the same link changes no hash.
  document.onclick = (e) => e.target.hash && openLinked(e.target.hash);
  // Not before the load, at which the browser takes the focus to the link's target itself.
  window.onhashchange = window.onload = () => openLinked(location.hash);
}

showPage();
