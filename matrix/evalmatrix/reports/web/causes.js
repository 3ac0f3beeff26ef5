// Failures by cause, for each target.

const CAUSES_AT_FIRST = 5;
const CASES_OF_A_CAUSE = 4;
const widestCause = targets
  .flatMap((target) => [...target.causes, ...target.drifts])
  .reduce((most, cause) => Math.max(most, cause.cases.length), 1);

/** Links to the first cases of a cause, each at a trial that shows it. */
function causeLinks(target, cause) {
  const [exampleCase, exampleTrial] = cause.example ?? [cause.cases[0]];
  const ordered = [...new Set([exampleCase, ...cause.cases])];
  const links = ordered.slice(0, CASES_OF_A_CAUSE).map((index) => {
    const item = cases[index];
    const failure = detailOf(target, item).failures.find((each) => each.cause === cause.cause && each.unsafe === cause.unsafe);
    const trial = index === exampleCase ? exampleTrial : failure?.trial;
    return el("a", { href: caseLink(item, target, { trial, cause: cause.cause }) }, item.id);
  });
  if (ordered.length > CASES_OF_A_CAUSE) {
    const all = listLink({ target: target.name, q: `"${cause.cause}"` });
    links.push(el("a", { href: all }, `all ${count(ordered.length)} →`));
  }
  return el("div", { class: "links" }, links);
}

function causeRow(target, cause) {
  const isDrift = target.drifts.includes(cause);
  const exampleText = cause.example?.[2];
  const size = el(
    "div",
    {},
    plural(cause.cases.length, "case"),
    !isDrift && el("span", { class: "quiet" }, `, ${plural(cause.trials, "trial")}`),
    el("div", { class: "meter" }, el("i", { style: `width: ${(100 * cause.cases.length) / widestCause}%` })),
  );
  const what = el(
    "div",
    {},
    el("p", {}, el("b", {}, cause.cause), " ", cause.unsafe && badge("unsafe"), isDrift && tag("drifts, and still passes")),
    exampleText && el("p", { class: "quiet" }, exampleText),
    causeLinks(target, cause),
  );
  return el("div", { class: `cause ${isDrift ? "neutral" : "fail"}` }, size, what);
}

function causeCard(target) {
  const waiting = [...target.causes, ...target.drifts];
  if (!waiting.length) return null;
  const more = el("button", { type: "button", onclick: () => reveal(100)[0].querySelector("a").focus() });
  const card = el("div", { class: "card" }, el("h3", {}, target.name, " ", badge(target.verdict)), more);
  function reveal(most) {
    const rows = waiting.splice(0, most).map((cause) => causeRow(target, cause));
    more.before(...rows);
    more.textContent = `Show more (${count(waiting.length)})`;
    more.hidden = !waiting.length;
    return rows;
  }
  reveal(CAUSES_AT_FIRST);
  return card;
}

/** In the gate's reasons, each case's id becomes a link to it. */
function linkCaseIds(paragraph, target) {
  const linked = (word) => (caseById.has(word) ? el("a", { href: caseLink(caseById.get(word), target) }, word) : word);
  for (const text of [...paragraph.childNodes].filter((node) => node instanceof Text)) {
    text.replaceWith(...text.data.split(/([.,;:]?(?: |$))/).map(linked));
  }
}

fill($("#causes"), {}, targets.map(causeCard));
document.querySelectorAll(".target").forEach((row, index) => {
  for (const paragraph of row.querySelectorAll("li")) linkCaseIds(paragraph, targets[index]);
});
