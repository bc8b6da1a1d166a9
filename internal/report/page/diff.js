/* global el, pill, some, words */
/* exported changeBoxes, lazily */

// lazily returns a disclosure whose content is made when it is first opened.
function lazily(className, summary, content, open) {
  const node = el("details", className, summary);
  node.ontoggle = () => node.open && node.children.length === 1 && node.append(content());
  node.open = Boolean(open);
  node.ontoggle();
  return node;
}

// changeBoxes draws commits and patches. Up to mostOpen of those begin open.
function changeBoxes(commits = [], patches = [], mostOpen) {
  const moved = new Set(patches.map((p) => p.renamed_from));
  const shown = patches.filter((p) => !moved.has(p.path)), own = shown.filter((p) => !p.ignored), ignored = shown.filter((p) => p.ignored);
  return [
    some(commits, (c) => el("p", "commit", pill("finished", "commit"), el("span", "mono dim", c.hash.slice(0, 8)), el("span", "", c.subject))),
    some(own, (p) => patchBox(p, own.length <= mostOpen), 1000),
    ignored.length > 0 && lazily("box ignored", el("summary", "caption dim", el("span", "", words.count(ignored.length, "ignored file"))),
      () => el("div", "stack", some(ignored, (p) => patchBox(p, false), 1000))),
  ];
}

function patchBox(patch, open) {
  if (patch.renamed_from) {
    return el("div", "box", el("div", "caption", el("span", "mono path", `${patch.renamed_from} → ${patch.path}`), pill("", "renamed")));
  }
  const count = (sign) => (patch.hunks ?? "").split(`\n${sign}`).length - 1;
  return lazily("box patch",
    el("summary", "caption", el("span", "mono path", patch.path), pill("", patch.change), patch.hunks && [el("span", "mono plus", `+${count("+")}`), el("span", "mono minus", `−${count("-")}`)]),
    () => (patch.hunks ? el("pre", "diff", diffLines(patch.hunks)) : el("p", "help", `No diff: ${patch.omitted}.`)), open);
}

function diffLines(hunks) {
  const texts = hunks.split("\n").slice(0, -1), other = new Map();
  // A run of removed lines is paired with the added ones after it.
  let removed = [], paired = 0;
  texts.forEach((text, i) => {
    if (text[0] === "+" && paired < removed.length) other.set(i, texts[removed[paired]]).set(removed[paired++], text);
    else if (text[0] === "-" && !paired) removed.push(i);
    else if (text[0] !== "\\") [removed, paired] = [text[0] === "-" ? [i] : [], 0];
  });
  const mixedEnds = texts.some((text) => "+- ".includes(text[0]) && !text.endsWith("\r"));
  const ended = (text) => text?.replace(/\r$/, mixedEnds ? "\\r" : "");
  let number = 0;
  return texts.map((text, i) => {
    const kind = { "+": "added", "-": "removed", "@": "hunk", "\\": "dim" }[text[0]] ?? "";
    const line = el("span", kind, marked(ended(text), ended(other.get(i))));
    if (kind === "hunk") number = Number(/\+(\d+)/.exec(text)?.[1]);
    if (kind === "added" || kind === "") line.dataset.line = number++;
    return line;
  });
}

// marked highlights the words in which a line differs from its pair. Of a long line it shows only what is near them.
function marked(text, pair) {
  if (pair === undefined) return text;
  const NEAR = 200, split = (line) => line.slice(1).match(/[\p{L}\p{N}_]+|\\x..|\\r$|./gsu) ?? [], a = split(text), b = split(pair);
  let head = 0, tail = 0;
  while (head < Math.min(a.length, b.length) && a[head] === b[head]) head++;
  while (head + tail < Math.min(a.length, b.length) && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const before = a.slice(0, head).join(""), after = a.slice(a.length - tail).join(""), middle = a.slice(head, a.length - tail).join("");
  const skipped = (n) => el("i", "dim", `[${words.count(n, "character")} the same]`);
  return [text[0], before.length > 2 * NEAR ? [skipped(before.length - NEAR), before.slice(-NEAR)] : before,
    middle && (head + tail > 0 ? el("mark", "", middle) : middle), after.length > 2 * NEAR ? [after.slice(0, NEAR), skipped(after.length - NEAR)] : after];
}
