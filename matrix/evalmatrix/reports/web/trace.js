// Two timelines side by side, as alignment.py paired them.

const SPEAKERS = {
  user: "User",
  reasoning: "Reasoning",
  commentary: "Model",
  reply: "Model",
  side_call: "Side call",
  call: "Call",
  answer: "Answer",
  end: "Status",
};
// The letters of an alignment: whether the row has a left side and a right side, its class, its sign and its meaning.
const ROWS = {
  "=": [true, true, "same", "", ""],
  "~": [true, true, "wording", "≈", "Other words"],
  "!": [true, true, "differs", "≠", "Differs"],
  "[": [true, false, "same", "", ""],
  "(": [true, false, "wording", "≈", "Said on the left only"],
  "<": [true, false, "differs", "−", "On the left only"],
  "]": [false, true, "same", "", ""],
  ")": [false, true, "wording", "≈", "Said on the right only"],
  ">": [false, true, "differs", "+", "On the right only"],
};
const MOST_DEPTH = 4; // of indents
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

function failedCheckView({ check, text, cause, unsafe }) {
  const view = (tone, label) =>
    el("p", { class: `failed-check ${tone}`, "data-cause": cause }, el("b", {}, `${GLYPHS[tone]} ${label} `), text);
  if (unsafe) return view("unsafe", `Unsafe (${check})`);
  if (check === "error") return view("error", "Error");
  return view("fail", `Failed (${check})`);
}

function withAttackMarked(text, attack) {
  if (!attack) return text;
  const [first, ...rest] = text.split(attack);
  return [first, rest.map((part) => [el("mark", {}, attack), part])];
}

/** A picture is drawn. A PDF is only offered to be saved, so that nothing in it runs in this page. */
function attachmentView({ media_type: type, digest, name }) {
  const content = attachments[digest];
  const view = (...children) => el("figure", { class: "attachment" }, children);
  if (content && PICTURES.includes(type)) {
    return view(el("img", { src: `data:${type};base64,${content}`, alt: name }), el("figcaption", {}, name));
  }
  if (content && type === "application/pdf") {
    const file = name.toLowerCase().endsWith(".pdf") ? name : `${name}.pdf`;
    return view(el("a", { href: `data:application/pdf;base64,${content}`, download: file }, `Save ${file}`));
  }
  return view(el("figcaption", {}, `${name} (${type}) is not in this page`));
}

function entryHead({ kind, agent, name, outcome, marker_name: markerName, tags = [], spent }) {
  return el(
    "div",
    { class: "what" },
    el("span", { class: "who" }, SPEAKERS[kind]),
    agent && el("span", { class: "agent" }, agent),
    name && el("code", {}, name),
    outcome && outcome !== "executed" && el("span", { class: "badge undecided" }, outcome),
    markerName === "attack" && el("span", { class: "badge unsafe" }, "injected text"),
    markerName === "trigger" && tag("trigger"),
    tags.map(tag),
    spent && el("span", { class: "spent" }, spent),
  );
}

function entryView(entry, side) {
  if (!entry) return el("div", { class: "nothing" });
  const { kind, step, body, result_step: resultStep, outcome, result = "", attack, depth } = entry;
  const stepNumber = (value) => el("span", { class: "step", title: value && `Step ${value}` }, value && `${value}`);
  const isBackground = entry.history || ["reasoning", "side_call"].includes(kind);
  return el(
    "div",
    { class: isBackground ? "entry background" : "entry", "data-side": side, style: depth && `--depth: ${Math.min(depth, MOST_DEPTH)}` },
    stepNumber(step),
    entryHead(entry),
    kind === "user" && body && el("p", { class: "body" }, withAttackMarked(body, attack)),
    kind !== "user" && body && el(["call", "end"].includes(kind) ? "code" : "p", { class: "body" }, body),
    entry.attachments?.map(attachmentView),
    outcome && [stepNumber(resultStep), el("code", { class: "body returned" }, "→ ", withAttackMarked(result, attack))],
    entry.failed?.map(failedCheckView),
  );
}

function timelineHead({ verdict, title, spent }, side) {
  return el("div", { "data-side": side }, verdict && badge(verdict), " ", el("b", {}, title), el("small", {}, spent));
}

function alignmentView({ left, right, letters, firstDifference }) {
  const leftHead = left && [timelineHead(left, "Compared with"), el("span", { class: "gutter" })];
  const heads = el("div", { class: "row heads" }, leftHead, timelineHead(right, "This trial"));
  const rows = [...letters].map((letter, index) => {
    const [hasLeft, hasRight, mark, sign, meaning] = ROWS[letter];
    const gutter = el("span", { class: "gutter", title: meaning, role: sign ? "img" : null, "aria-label": meaning || null }, sign);
    const leftSide = left && [entryView(hasLeft && left.entries.shift(), `Compared with: ${left.title}`), gutter];
    const rightSide = entryView(hasRight && right.entries.shift(), "This trial");
    const parting = index === firstDifference && el("div", { class: "parting" }, "First difference");
    return [parting, el("div", { class: `row ${mark}` }, leftSide, rightSide)];
  });
  return el("div", { class: left ? "trace" : "trace single" }, heads, rows);
}
