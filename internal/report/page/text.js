/* exported byID, report, el, fill, link, pill, table, some, since, lasted, words */

const byID = (id) => document.getElementById(id);
const report = JSON.parse(byID("data").textContent);

// visible spells out the characters that would hide, or reorder, the text around them.
const visible = (text) => text.replaceAll("\r\n", "\n").replace(/[^\P{Cc}\t\n]|\p{Bidi_Control}/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// el is the only way in which the report reaches the page, and a string can only become text.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  return fill(node, children);
}

function fill(node, children) {
  for (const child of children.flat(3)) if (child) node.append(typeof child === "string" ? visible(child) : child);
  return node;
}

// some draws the first items, and a button for the next, so that no list makes the page slow.
function some(items, draw, most = 100, wrap = (button) => button) {
  const nodes = items.slice(0, most).map(draw), rest = items.slice(most);
  if (!rest.length) return nodes;
  const button = el("button", "more", `Show more (${wholeNumbers.format(rest.length)} left)`), holder = wrap(button);
  button.onclick = () => {
    const next = some(rest, draw, 1000, wrap), first = next[0].querySelector("summary") ?? Object.assign(next[0], { tabIndex: -1 });
    holder.replaceWith(...next);
    first.focus();
  };
  return [...nodes, holder];
}

// On a phone each cell is shown under its column's name.
function table(heads, rows) {
  const cell = (content, i) => {
    const td = el("td", "", content);
    td.dataset.head = heads[i];
    return td;
  };
  return el("table", "", el("thead", "", el("tr", "", heads.map((head) => el("th", "", head)))),
    el("tbody", "", some(rows, (row) => el("tr", "", row.map(cell)), 20, (button) => el("tr", "", Object.assign(el("td", "", button), { colSpan: heads.length })))));
}

const link = (href, text) => Object.assign(el("a", "", text), { href });
const pill = (tone, text) => el("span", `pill ${tone}`, text);
const since = (time) => Date.parse(time) - Date.parse(report.started);
const lasted = (from, to) => words.duration((Date.parse(to) - Date.parse(from)) / 1000);
const conversations = new Set(report.model_calls.map((c) => c.conversation.split("/")[0]));
const wholeNumbers = new Intl.NumberFormat("en"), shortNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const words = {
  // A laptop has neither pods nor generations.
  pod: report.one_machine ? "Start" : "Pod",
  generation: report.one_machine ? "Checkpoint" : "Generation",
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
  modelCall: (c) => visible(`${c.model || "Model call"}: ${c.outcome}${c.cause ? ` (${c.status ? `${c.status} ` : ""}${c.cause})` : ""}, ${lasted(c.start, c.end)}\n${words.usage(c)}; cost ${words.dollars(c.cost_usd)}`),
  step: (s) => visible(`Step ${s.step}: ${s.state}${s.seconds === null ? "" : `, ${words.duration(s.seconds)}`}\n${s.calls.slice(0, 4).map((c) => `${c.name} ${c.gist ?? ""}`).join("\n")}`),
};
