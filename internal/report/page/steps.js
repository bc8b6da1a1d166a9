/* global byID, changeBoxes, el, fill, lazily, link, pill, report, since, words */
/* exported showSteps, failureText, traceLink */

const origins = new Map(report.model_calls.map((c) => [c.step, c]));
const repeats = new Set(report.interrupted.map((c) => c.repeated_in));

const failureText = (c) => [c.status, c.cause].filter(Boolean).join(" ");
const traceLink = (id, text) => id && report.trace_url
  && Object.assign(link(report.trace_url.replaceAll("{trace_id}", encodeURIComponent(id)), text), { target: "_blank", rel: "noreferrer" });

// troubles returns a step's badges, each as a tone and a word.
function troubles(step) {
  return [
    step.state !== "finished" && [{ interrupted: "bad", running: "running" }[step.state] ?? "", step.state],
    step.calls.some((c) => c.failed) && ["bad", "failed"],
    step.undone && ["warn", "undone"],
    repeats.has(step.step) && ["warn", "repeated"],
    origins.get(step.step)?.failed_attempts && ["warn", "recovered"],
  ].filter(Boolean);
}

function stepRow(step) {
  const [first] = step.calls, own = step.changed.length - (step.folded ?? 0), more = own - 1 + (step.more_changed ?? 0), commit = step.commits?.at(-1);
  const seconds = (value) => value !== null && words.duration(value);
  const node = lazily("step", el("summary", "row",
    el("span", "dim", String(step.step)),
    el("span", "dim at", words.elapsed(since(step.released))),
    el("span", "dim who", el("span", "clip", words.conversation(step.conversation))),
    el("span", "", first ? [el("span", "name clip", first.name), first.gist && el("span", "mono clip", first.gist)] : el("span", "clip", step.words ?? "An answer in text"),
      step.calls.length > 1 && pill("", `+${step.calls.length - 1}`), step.compacted && pill("", "compacted"), troubles(step).map((badge) => pill(...badge))),
    el("span", "files", commit && pill("finished", "commit"), own > 0 ? [el("span", "mono clip", step.changed[0]), more > 0 && pill("", `+${more}`)] : commit && el("span", "clip", commit.subject)),
    el("span", "dim figure model_seconds", seconds(step.model_seconds)),
    el("span", "dim figure seconds", seconds(step.seconds)),
    el("span", "dim figure cost_usd", words.dollars(step.cost_usd))), () => stepBody(step));
  node.id = `step-${step.step}`;
  node.firstChild.tabIndex = -1;
  return node;
}

function stepBody(step) {
  const origin = origins.get(step.step), fact = (text) => text && el("span", "", text);
  let unchanged = step.generation ? "It changed no file." : "No checkpoint holds what it changed.";
  if (step.folded) unchanged = "It changed only git's own files.";
  if (step.changes_unknown) unchanged = "What it changed is not known, since no earlier state is there to compare with.";
  return el("div", "body stack",
    el("p", "facts", fact(`${words.time(step.released)} UTC`), fact(step.turn && `Turn ${step.turn}`), fact(`Conversation ${step.conversation}`), fact(origin?.model), fact(origin && words.usage(origin)),
      fact(origin?.failed_attempts && `Recovered from ${origin.failed_attempts.map((f) => f.cause).join(", ")}`), fact(step.generation && `${words.generation} ${step.generation}`),
      traceLink(step.trace_id, "Open the trace") || fact(step.trace_id && `Trace ${step.trace_id}`)),
    step.compacted && el("p", "help", "Before this step the agent replaced its history by a shorter one."),
    step.words && el("p", "prose", step.words),
    step.calls.map((call) => callBox(call, step)),
    step.shared_with && el("p", "help", `These changes were saved together with those of ${step.shared_with.length > 1 ? "steps" : "step"} ${step.shared_with.join(", ")}.`),
    step.diff || step.commits ? changeBoxes(step.commits, step.diff, 20) : el("p", "help", unchanged),
    step.more_changed && el("p", "help", `${words.count(step.more_changed, "more path")} changed. They are not listed here, and the filter does not find them.`));
}

function callBox(call, step) {
  return el("div", "box",
    el("div", "caption", el("span", "name clip", call.name), el("span", "mono dim clip", call.id), call.failed && pill("bad", "failed")),
    call.arguments && el("div", "arguments", argumentCells(call.arguments)),
    call.omitted && el("p", "help", words.sentence(call.omitted)),
    call.result === undefined ? report.conversation_recorded && el("p", "help", "No result was seen.") : el("pre", "result", call.result || "(empty)"),
    call.result_shortened && el("p", "help", "All of it: ", el("span", "mono", `sidecar report --step ${step.step}`)));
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

// The list's items are drawn, and their text is gathered, only when they are needed.
function listItems() {
  const said = (tone, title, text) => el("div", `said ${tone}`, el("span", "eyebrow", title), el("p", "prose", text));
  const steps = new Map(report.steps.map((step) => [step.step, {
    step, draw: () => stepRow(step),
    parts: () => [step.state, step.conversation, step.words, troubles(step).map((badge) => badge[1]), step.calls.map((c) => [c.name, c.arguments, c.result]), step.changed,
      step.commits?.map((c) => [c.hash, c.subject]), origins.get(step.step)?.failed_attempts?.map((f) => f.cause)],
  }]));
  const turns = report.turns.map((turn) => ({
    prompt: { parts: () => [turn.prompt], draw: () => said("model", `Turn ${turn.turn}`, turn.prompt || el("span", "dim", "No prompt is on record.")) },
    answer: turn.answer && { parts: () => [turn.answer], draw: () => said("finished", "Answer", turn.answer) },
    steps: [...new Set(turn.steps)].map((number) => steps.get(number)),
  }));
  const failures = report.failed_calls.map((c) => ({
    parts: () => ["failed", c.status, c.cause, c.conversation, c.request_id, c.error],
    draw: () => said("bad", words.elapsed(since(c.time)), `A model call failed in ${words.conversation(c.conversation)}: ${failureText(c)}. ${c.error ?? ""}`),
  }));
  return { steps, turns, failures };
}

// showSteps returns a function that opens a step by its number.
function showSteps() {
  // Only one page of items is in the document, so that nothing a browser does takes longer in a long run.
  const PAGE = 200, { steps, turns, failures } = listItems(), list = byID("steps"), sorters = [...document.querySelectorAll(".head button")];
  const filter = byID("filter"), onlyChanges = byID("only-changes"), onlyTrouble = byID("only-trouble");
  let shown = [], rows = [], page = 0, current = null, order = "step";

  function choose() {
    const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean), narrowed = onlyChanges.checked || onlyTrouble.checked;
    const matches = (item) => wanted.every((word) => (item.text ??= item.parts().flat(3).join(" ").toLowerCase()).includes(word));
    const passes = ({ step }) => (!onlyChanges.checked || step.changed.length > (step.folded ?? 0) || step.commits) && (!onlyTrouble.checked || troubles(step).length);
    // The only turn's prompt and answer are at the top of the page.
    const headed = turns.length > 1 && report.conversation_recorded;
    shown = turns.flatMap(({ prompt, answer, steps }) => {
      const found = (item) => item && report.conversation_recorded && !narrowed && (headed || wanted.length > 0) && matches(item), asked = found(prompt), answered = found(answer);
      const own = steps.filter((item) => passes(item) && ((headed && asked) || matches(item)));
      return [(asked || (headed && (answered || own.length > 0))) && prompt, ...own, (answered || (headed && asked)) && answer].filter(Boolean);
    });
    rows = shown.filter((item) => item.step);
    if (order !== "step") shown = rows.sort((a, b) => (b.step[order] ?? -1) - (a.step[order] ?? -1));
    if (!onlyChanges.checked && (wanted.length || onlyTrouble.checked)) shown = [...failures.filter(matches), ...shown];
    byID("shown").textContent = (rows.length === steps.size ? "" : `${rows.length.toLocaleString("en")} of `) + words.count(steps.size, "step");
    byID("steps-section").dataset.order = order;
    for (const button of sorters) button.ariaPressed = button.value === order;
    turnTo(0);
  }

  function turnTo(number) {
    const pages = Math.ceil(shown.length / PAGE);
    page = Math.max(Math.min(number, pages - 1), 0);
    const items = shown.slice(page * PAGE, (page + 1) * PAGE);
    list.replaceChildren(...items.map((item) => (item.node ??= item.draw())));
    if (!items.length) fill(list, [el("p", "said help", "Nothing matches.")]);
    byID("pager").hidden = pages < 2;
    Object.assign(byID("page"), { max: pages, value: page + 1 });
    byID("pages").textContent = `of ${pages}`;
    makeCurrent(items.find((item) => item.step));
  }

  // The list is one stop for the Tab key, and the arrows move within it.
  function makeCurrent(row) {
    if (current) current.node.firstChild.tabIndex = -1;
    if ((current = row)) current.node.firstChild.tabIndex = 0;
  }

  function focus(row, options) {
    if (!row.node?.isConnected) turnTo(Math.floor(shown.indexOf(row) / PAGE));
    row.node.firstChild.focus(options);
  }

  const goTo = (number) => {
    turnTo(number);
    byID("steps-section").scrollIntoView();
  };
  byID("earlier").onclick = () => goTo(page - 1);
  byID("later").onclick = () => goTo(page + 1);
  byID("page").onchange = (e) => goTo(Math.floor(e.target.value) - 1);
  for (const button of sorters) button.onclick = () => choose((order = button.value === order ? "step" : button.value));
  filter.oninput = onlyChanges.onchange = onlyTrouble.onchange = choose;
  list.addEventListener("focusin", (e) => makeCurrent(rows.find((row) => row.node?.contains(e.target)) ?? current));
  list.onkeydown = (e) => {
    if (!e.target.matches(".row") || e.ctrlKey || e.metaKey || e.altKey) return;
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity }[e.key];
    if (move) focus(rows[Math.min(Math.max(rows.indexOf(current) + move, 0), rows.length - 1)]);
    else if (e.key === "ArrowRight" || e.key === "ArrowLeft") current.node.open = e.key === "ArrowRight";
    else return;
    e.preventDefault();
  };
  document.onkeydown = (e) => {
    if (e.key !== "/" || e.target === filter) return;
    e.preventDefault();
    filter.focus();
  };
  choose();

  return (number) => {
    const row = steps.get(number);
    if (!row) return;
    if (!rows.includes(row)) {
      filter.value = "";
      onlyChanges.checked = onlyTrouble.checked = false;
      choose();
    }
    focus(row, { preventScroll: true });
    row.node.open = true;
    row.node.ontoggle();
    row.node.scrollIntoView();
  };
}
