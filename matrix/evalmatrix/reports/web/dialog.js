// One case, opened over the page: its targets, its trials, the gate's view, and a trace.

const dialog = $("#case");
const MEASURE_WORDS = { cost: "list cost", latency: "p50" };
const SCROLL_KEYS = ["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End", " "];

function commandView(template, item, targetWords, trial) {
  const words = { SUITE: item.quotedSuite, CASE: item.quoted, TARGET: targetWords, TRIAL: trial };
  const code = el("code", {}, template.replace(/\b(SUITE|CASE|TARGET|TRIAL)\b/g, (word) => words[word]));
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

function causesView(item, target, detail) {
  if (!detail.takes) {
    return target.causes.filter((each) => each.cases.includes(item.index)).map(({ cause }) => el("p", {}, cause));
  }
  return detail.failures.map(({ cause, trials, trial, unsafe, text }) => {
    const example = el("a", { href: caseLink(item, target, { trial, cause }), title: text }, cause);
    return el("p", {}, example, ` in ${plural(trials, "trial")} `, unsafe && badge("unsafe"));
  });
}

function aboutView(item, target, detail, setup) {
  const cell = cellOf(target, item);
  const { flags, rate, was } = cell;
  const compared = Object.keys(UNITS).filter((measure) => cell[measure].change != null);
  const result = [
    el("b", {}, `${rate} pass`),
    was && was !== rate && `, was ${was}`,
    detail.takes && `. A trial takes ${detail.takes}.`,
    flags.map((flag) => [" ", tag(flagWords(flag))]),
  ];
  const facts = {
    Result: result,
    Change: compared.map((measure) => `${MEASURE_WORDS[measure]} ${figureText(cell, measure, true)}`).join("; "),
    Gate: detail.reasons.map((reason) => el("p", {}, reason)),
    Causes: causesView(item, target, detail),
    Drift: detail.drift ?? "",
    [capitalized(item.markerName)]: item.marker && [el("mark", {}, item.marker)],
    Rerun: [commandView(commands.rerun, item, target.rerun)],
    ...(setup && setupFacts(setup)),
  };
  const given = Object.entries(facts).filter(([, value]) => value?.length);
  return el("dl", { class: "about" }, given.map(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}

function absentView(item, target, detail, trial) {
  const outcome = cellOf(target, item).outcomes[trial - 1] ?? "-";
  if (outcome === "-") return el("p", { class: "absent" }, `The run has no trial ${trial} of this case.`);
  return el(
    "div",
    { class: "absent" },
    detail.failures.filter((each) => each.trial === trial).map((each) => el("p", {}, each.text)),
    el("p", { class: "quiet" }, "This trace is left out to keep the page small. To see it:"),
    commandView(item.id.startsWith("-") ? commands.showDashed : commands.show, item, target.show, trial),
  );
}

function targetTabs(item, current) {
  const tabs = targets.map((target) => {
    const { outcomes, rate } = cellOf(target, item);
    const worst = [..."ufe-p"].find((letter) => outcomes.includes(letter)) ?? "-";
    const attributes = { href: caseLink(item, target), "aria-current": target === current, id: `tab-${target.index}` };
    return el("a", attributes, square(worst), ` ${target.name} `, el("small", {}, rate));
  });
  return el("nav", { class: "tabs", "aria-label": "Targets" }, tabs);
}

function trialButtons(item, target, current) {
  const buttons = [...cellOf(target, item).outcomes].map((letter, index) => {
    const number = index + 1;
    const attributes = {
      id: `trial-${number}`,
      href: caseLink(item, target, { trial: number }),
      "aria-current": number === current,
      "aria-label": `Trial ${number}, ${OUTCOMES[letter]}`,
    };
    return el("a", attributes, square(letter), `${number}`);
  });
  return el("nav", { class: "trials", "aria-label": "Trials" }, el("small", { class: "quiet" }, "Trial"), buttons);
}

function caseHeader(item) {
  const facts = [item.kind, item.suite, ...item.tags].join(" · ");
  const title = el("div", {}, el("h2", { id: "case-title" }, item.id), el("p", { class: "quiet" }, facts));
  return el("header", {}, title, el("button", { type: "button", onclick: leaveCase }, "Close"));
}

function worstTarget(item) {
  const key = (target) => urgency(cellOf(target, item));
  return targets.reduce((worst, target) => (key(target) < key(worst) ? target : worst));
}

/** To this trial's failed check with that cause, or else to the first difference. */
function scrollTrace(sheet, cause) {
  const failed = [...sheet.querySelectorAll(".row > :last-child .failed-check")];
  const start = failed.find((check) => check.dataset.cause === cause) ?? sheet.querySelector(".parting") ?? failed[0];
  if (!start) return;
  const below = start.getBoundingClientRect().top - sheet.getBoundingClientRect().top;
  if (below > sheet.clientHeight * 0.7) sheet.scrollTop = below - sheet.clientHeight * 0.5;
}

function drawCase(item, open) {
  const target = targetNamed(open.target) ?? worstTarget(item);
  const detail = detailOf(target, item);
  const firstNotPassed = cellOf(target, item).outcomes.search(/[ufe]/) + 1;
  const trial = Number.parseInt(open.trial) || detail.example || firstNotPassed || 1;
  const alignment = trial in detail.alignments ? readAlignment(detail.alignments[trial]) : null;
  const sheet = el(
    "div",
    { class: "sheet", tabindex: "-1", role: "group", "aria-label": "Trace" },
    aboutView(item, target, detail, alignment?.setup),
    alignment ? alignmentView(alignment) : absentView(item, target, detail, trial),
  );
  const focused = dialog.open && document.activeElement.id;
  const trialsScrolled = $(".trials")?.scrollTop ?? 0;

  dialog.replaceChildren(caseHeader(item), targetTabs(item, target), trialButtons(item, target, trial), sheet);
  if (!dialog.open) dialog.showModal();
  ((focused && document.getElementById(focused)) || sheet).focus({ preventScroll: true });
  $(".trials").scrollTop = trialsScrolled;
  for (const current of dialog.querySelectorAll("[aria-current]")) current.scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTrace(sheet, open.cause);
}

// The focus stays on a target's or a trial's link, so that Tab goes on to the next. A key that scrolls moves it to the trace.
dialog.addEventListener("keydown", (event) => {
  if (SCROLL_KEYS.includes(event.key) && event.target.closest("nav")) $(".sheet").focus({ preventScroll: true });
});
