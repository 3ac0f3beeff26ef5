const CAUSES_AT_FIRST = 5;
const CASES_OF_A_CAUSE = 4;
const widestCause = targets
  .flatMap((target) => [...target.causes, ...target.drifts])
  .reduce((most, cause) => Math.max(most, cause.cases.length), 1);

function causeRow(target, cause, drift) {
  const [exampleCase, exampleTrial, exampleText] = cause.example ?? [];
  const ordered = new Set([exampleCase ?? cause.cases[0], ...cause.cases]);
  const links = [...ordered].slice(0, CASES_OF_A_CAUSE).map((index) => {
    const failure = detailOf(target, cases[index]).failures.find((each) => each.cause === cause.cause && each.unsafe === cause.unsafe);
    const trial = index === exampleCase ? exampleTrial : failure?.trial;
    return el("a", { href: caseLink(cases[index], target, trial) }, cases[index].id);
  });
  if (ordered.size > CASES_OF_A_CAUSE) {
    links.push(el("a", { href: link({ target: target.name, q: cause.cause }) }, `all ${count(ordered.size)} →`));
  }
  return el(
    "div",
    { class: `cause ${drift ? "reference" : "fail"}` },
    el(
      "div",
      {},
      plural(cause.cases.length, "case"),
      !drift && el("span", { class: "quiet" }, `, ${plural(cause.trials, "trial")}`),
      el("div", { class: "meter" }, el("i", { style: `width: ${(100 * cause.cases.length) / widestCause}%` })),
    ),
    el(
      "div",
      {},
      el("p", {}, el("b", {}, cause.cause), " ", cause.unsafe && badge("unsafe"), drift && tag("drifts, and still passes")),
      exampleText && el("p", { class: "quiet" }, exampleText),
      el("div", { class: "links" }, links),
    ),
  );
}

function causeCard(target) {
  const waiting = [...target.causes.map((cause) => [cause, false]), ...target.drifts.map((cause) => [cause, true])];
  if (!waiting.length) return null;
  const more = el("button", { type: "button", onclick: () => reveal(100)[0].querySelector("a").focus() });
  const card = el("div", { class: "card" }, el("h3", {}, target.name, " ", badge(target.verdict)), more);
  function reveal(most) {
    const rows = waiting.splice(0, most).map(([cause, drift]) => causeRow(target, cause, drift));
    more.before(...rows);
    more.textContent = `Show more (${count(waiting.length)})`;
    more.hidden = !waiting.length;
    return rows;
  }
  reveal(CAUSES_AT_FIRST);
  return card;
}

const causeCards = targets.map(causeCard).filter(Boolean);
fill($("#causes"), {}, causeCards.length ? causeCards : [el("p", { class: "card quiet" }, "No trial failed.")]);

// In the gate's reasons, each case's id becomes a link to it.
const caseById = new Map(cases.map((item) => [item.id, item]));
document.querySelectorAll(".target").forEach((row, index) => {
  for (const paragraph of row.querySelectorAll(".reason > p")) {
    const linked = (word) => (caseById.has(word) ? el("a", { href: caseLink(caseById.get(word), targets[index]) }, word) : word);
    for (const text of [...paragraph.childNodes].filter((node) => node instanceof Text)) {
      text.replaceWith(...text.data.split(/([.,;:]?(?: |$))/).map(linked));
    }
  }
});
