const dialog = $("#case");
const MOST_TRIAL_LINKS = 50;
const SPEAKERS = { user: "User", aside: "Model", reply: "Model", call: "Call", end: "Status" };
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
let addressBefore = null; // where closing a case leads back to

function readTrace(place) {
  const [title, verdict, spent, entries, spents] = pool[place];
  return { title: pool[title], verdict, spent, entries: pool[entries].map((entry, index) => ({ ...pool[entry], spent: spents[index] })) };
}

function findingView({ check, text, unsafe }) {
  const [tone, label] = unsafe ? ["unsafe", "Unsafe"] : check === "error" ? ["error", "Error"] : ["fail", "Failed"];
  const named = check === "error" ? "" : ` (${check})`;
  return el("p", { class: `finding ${tone}` }, el("b", {}, `${GLYPHS[tone]} ${label}${named} `), text);
}

function entryView(entry, side) {
  if (!entry) return el("div", { class: "nothing" });
  const { kind, step, name, body, result_step: resultStep, outcome, result, tags = [], findings = [], spent } = entry;
  const number = (value) => el("span", { class: "step", title: value && `Step ${value}` }, value && `${value}`);
  return el(
    "div",
    { class: "entry", "data-side": side },
    number(step),
    el(
      "div",
      { class: "what" },
      el("span", { class: "who" }, SPEAKERS[kind]),
      name && el("code", {}, name),
      outcome && outcome !== "executed" && el("span", { class: "badge undecided" }, outcome),
      tags.map(tag),
      spent && el("span", { class: "spent" }, spent),
    ),
    body && el(["call", "end"].includes(kind) ? "code" : "p", { class: "body" }, body),
    outcome && [number(resultStep), el("code", { class: "body returned" }, `→ ${result ?? ""}`)],
    findings.map(findingView),
  );
}

function traceView(place) {
  const [leftPlace, rightPlace, letters, first] = pool[place];
  const [left, right] = [leftPlace == null ? null : readTrace(leftPlace), readTrace(rightPlace)];
  const head = (trace, side) =>
    el("div", { "data-side": side }, trace.verdict && badge(trace.verdict), " ", el("b", {}, trace.title), el("small", {}, trace.spent));
  const heads = el("div", { class: "row heads" }, left && [head(left, "Compared with"), el("span", { class: "gutter" })], head(right, "This trial"));
  const rows = [...letters].map((letter, index) => {
    const [hasLeft, hasRight, mark, sign, meaning] = ROWS[letter];
    const gutter = el("span", { class: "gutter", title: meaning, role: sign ? "img" : null, "aria-label": meaning || null }, sign);
    return [
      index === first && el("div", { class: "parting" }, "First difference"),
      el(
        "div",
        { class: `row ${mark}` },
        left && [entryView(hasLeft && left.entries.shift(), "Compared with"), gutter],
        entryView(hasRight && right.entries.shift(), "This trial"),
      ),
    ];
  });
  return el("div", { class: left ? "trace" : "trace single" }, heads, rows);
}

function commandView(template, item, targetWords, suffix = "") {
  const words = { SUITE: item.quotedSuite, CASE: item.quoted, TARGET: targetWords };
  const code = el("code", {}, template.replace(" -t ", `${suffix} -t `).replace(/\b(SUITE|CASE|TARGET)\b/g, (word) => words[word]));
  async function copy({ target: button }) {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // the browser keeps the clipboard from this page
    }
  }
  return el("div", { class: "command" }, code, el("button", { type: "button", onclick: copy }, "Copy"));
}

function aboutView(item, target, detail, trial) {
  const { outcomes, flags, rate, was } = cellOf(target, item);
  const links = [...outcomes]
    .map((letter, index) => [letter, index + 1])
    .filter(([, number]) => number <= MOST_TRIAL_LINKS || number === trial || detail.failures.some((each) => each.trial === number))
    .map(([letter, number]) => {
      const label = `Trial ${number}, ${OUTCOMES[letter]}`;
      const attributes = { href: caseLink(item, target, number), "aria-current": number === trial && "true", "aria-label": label };
      return el("a", { ...attributes, id: `trial-${number}` }, square(letter), `${number}`);
    });
  const [steps, tokens, p50, p95, cost] = detail.figures ?? [];
  const figures = detail.figures && `. A trial takes ${steps} steps, ${tokens} tokens and ${cost}; p50 ${p50}, p95 ${p95}.`;
  const failures = detail.failures.map(({ cause, trials, trial, unsafe, text }) =>
    el("p", {}, el("a", { href: caseLink(item, target, trial), title: text }, cause), ` in ${plural(trials, "trial")} `, unsafe && badge("unsafe")),
  );
  if (!detail.figures) {
    failures.push(...target.causes.filter((each) => each.cases.includes(item.index)).map(({ cause }) => el("p", {}, cause)));
  }
  const facts = [
    ["Result", [el("b", {}, `${rate} pass`), was && was !== rate && `, was ${was}`, figures, " ", flags.map((each) => [tag(each), " "])]],
    detail.reasons.length && ["Gate", detail.reasons.map((reason) => el("p", {}, reason))],
    failures.length && ["Causes", failures],
    detail.drift && ["Drift", detail.drift],
    ["Trials", el("div", { class: "trials" }, links, outcomes.length > links.length && `of ${count(outcomes.length)}`)],
    ["Rerun", commandView(commands.rerun, item, target.rerun)],
  ];
  return el("dl", { class: "about" }, facts.filter(Boolean).map(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}

function absentView(item, target, detail, trial) {
  if (!(cellOf(target, item).outcomes[trial - 1] ?? "-").match(/[pfue]/)) {
    return el("p", { class: "absent" }, `The run has no trial ${trial} of this case.`);
  }
  return el(
    "div",
    { class: "absent" },
    detail.failures.filter((each) => each.trial === trial).map((each) => el("p", {}, each.text)),
    el("p", { class: "quiet" }, "This trace is left out to keep the page small. To see it:"),
    commandView(item.id.startsWith("-") ? commands.showDashed : commands.show, item, target.show, ` --trial ${trial}`),
  );
}

function openCase(item, fields) {
  const worst = (pattern) => targets.find((each) => pattern.test(cellOf(each, item).outcomes));
  const blamed = targets.find((each) => cellOf(each, item).verdict === "fail");
  const target = targetNamed(fields.target) ?? worst(/u/) ?? blamed ?? worst(/[fe]/) ?? targets[0];
  const detail = detailOf(target, item);
  const trial = Number.parseInt(fields.trial) || detail.example || cellOf(target, item).outcomes.search(/[ufe]/) + 1 || 1;
  const tabs = targets.map((each) => {
    const { outcomes, rate } = cellOf(each, item);
    const letter = [..."ufe-p"].find((one) => outcomes.includes(one)) ?? "-";
    const attributes = { href: caseLink(item, each), "aria-current": each === target, id: `tab-${each.index}` };
    return el("a", attributes, square(letter), ` ${each.name} `, el("small", {}, rate));
  });
  const view = detail.views[trial];
  const sheet = el(
    "div",
    { class: "sheet", tabindex: "-1", role: "group", "aria-label": "Trace" },
    aboutView(item, target, detail, trial),
    view == null ? absentView(item, target, detail, trial) : traceView(view),
  );
  const focused = dialog.open && document.activeElement.id;
  dialog.replaceChildren(
    el(
      "header",
      {},
      el("div", {}, el("h2", { id: "case-title" }, item.id), el("p", { class: "quiet" }, [item.kind, item.suite, ...item.tags].join(" · "))),
      el("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    ),
    el("nav", { class: "tabs", "aria-label": "Targets" }, tabs),
    sheet,
  );
  if (!dialog.open) dialog.showModal();
  ((focused && document.getElementById(focused)) || sheet).focus({ preventScroll: true });
  tabs[target.index].scrollIntoView({ block: "nearest", inline: "nearest" });
  const start = sheet.querySelector(".parting") ?? sheet.querySelector(".finding");
  const below = start ? start.getBoundingClientRect().top - sheet.getBoundingClientRect().top : 0;
  if (below > sheet.clientHeight * 0.7) sheet.scrollTop = below - sheet.clientHeight * 0.3;
}

function follow(event) {
  const fields = route();
  const item = cases.find((each) => each.id === fields.case);
  if (item) {
    if (!dialog.open) addressBefore = event ? new URL(event.oldURL).hash : "";
    return openCase(item, fields);
  }
  const leaving = dialog.open;
  dialog.close();
  if (Object.keys(fields).length && !(leaving && location.hash === addressBefore)) {
    applyFilters(fields.case ? { q: fields.case } : fields);
  }
}

dialog.addEventListener("close", () => {
  if (route().case && !dialog.open) history.replaceState(null, "", addressBefore || location.href.split("#")[0]);
});
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
addEventListener("hashchange", follow);
// A link to the filters that are already set changes no address, and must still lead to the cases.
document.addEventListener("click", ({ target }) => location.hash.includes("=") && target.closest("a")?.hash === location.hash && follow());
follow();
