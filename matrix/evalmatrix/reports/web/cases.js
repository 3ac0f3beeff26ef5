const PAGE = 40;
const MOST_SQUARES = 10;
const FLAGS = ["failing", "regressed", "fixed", "flaky", "unsafe", "drifted"];
const form = $("#filters");
let flag = "";
let matching = [];

const chosenTargets = () => targets.filter((target) => [target.name, ""].includes(form.elements.target.value));
const hasFlag = (cell, name) => (name === "failing" ? /[fue]/.test(cell.outcomes) : cell.flags.includes(name));

function resultCell(target, item) {
  const { verdict, flags, outcomes, rate, was } = cellOf(target, item);
  const letters = [...outcomes];
  const tally = Object.keys(OUTCOMES)
    .map((letter) => [letter, letters.filter((each) => each === letter).length])
    .filter(([, trials]) => trials);
  const strip =
    letters.length <= MOST_SQUARES
      ? letters.map(square)
      : tally.map(([letter, trials]) => [square(letter), el("small", { class: "reference" }, `${count(trials)}\u00a0`)]);
  const words = [...flags, was && was !== rate && `was ${was}`].filter(Boolean).join(", ");
  const spoken = [`${item.id} on ${target.name}`, ...tally.map(([letter, trials]) => `${trials} ${OUTCOMES[letter]}`), words];
  const tone = ["fail", "undecided"].includes(verdict) ? verdict : "reference";
  return el(
    "td",
    { "data-label": target.name },
    el(
      "a",
      { class: `result ${tone}`, href: caseLink(item, target), "aria-label": spoken.filter(Boolean).join(", ") },
      el("span", {}, strip, el("span", { class: "rate" }, rate)),
      words && el("small", {}, words),
    ),
  );
}

function showMore() {
  const body = $("#list tbody");
  const rows = matching.slice(body.rows.length, body.rows.length * 2 + PAGE).map((item) => {
    const name = el("a", { href: caseLink(item, targetNamed(form.elements.target.value)) }, item.id);
    const head = el("th", { scope: "row" }, name, el("small", {}, item.kind));
    return el("tr", {}, head, chosenTargets().map((target) => resultCell(target, item)));
  });
  fill(body, {}, rows);
  $("#more").hidden = body.rows.length === matching.length;
  $("#count").textContent = matching.length
    ? `${count(body.rows.length)} of ${plural(matching.length, "case")}`
    : "No case matches these filters.";
  return rows;
}

function listCases() {
  const [chosen, kind, query] = [chosenTargets(), form.elements.class.value, form.elements.q.value.trim().toLowerCase()];
  const holds = (text) => text.toLowerCase().includes(query);
  const causes = query ? chosen.flatMap((target) => [...target.causes, ...target.drifts]) : [];
  const byCause = new Set(causes.filter(({ cause }) => holds(cause)).flatMap((cause) => cause.cases));
  const found = cases.filter(
    (item) => (!kind || item.kind === kind) && (byCause.has(item.index) || [item.id, item.suite, ...item.tags].some(holds)),
  );
  matching = found;
  for (const button of $("#flags").children) {
    const flagged = found.filter((item) => chosen.some((target) => hasFlag(cellOf(target, item), button.value)));
    button.lastChild.textContent = count(flagged.length);
    button.setAttribute("aria-pressed", button.value === flag);
    if (button.value === flag) matching = flagged;
  }
  if (chosen.length < targets.length) {
    const rank = (item) => ["unsafe", "regressed", "failing", ""].findIndex((name) => !name || hasFlag(cellOf(chosen[0], item), name));
    matching.sort((a, b) => rank(a) - rank(b));
  }
  const heads = ["Case", ...chosen.map((target) => target.name)].map((name) => el("th", { scope: "col" }, name));
  $("#list").replaceChildren(el("thead", {}, el("tr", {}, heads)), el("tbody"));
  showMore();
}

function rememberFilters() {
  const address = link({ ...Object.fromEntries(new FormData(form)), flag });
  history.replaceState(null, "", address === "#" ? "#cases" : address);
}

function filtersChanged() {
  rememberFilters();
  listCases();
}

function applyFilters(fields) {
  form.elements.q.value = fields.q ?? "";
  form.elements.target.value = targetNamed(fields.target)?.name ?? "";
  form.elements.class.value = cases.some((item) => item.kind === fields.class) ? fields.class : "";
  flag = FLAGS.includes(fields.flag) ? fields.flag : "";
  listCases();
  $("#cases").scrollIntoView();
  $("#cases h2").focus({ preventScroll: true });
}

fill(form.elements.target, {}, targets.map((target) => el("option", { value: target.name }, target.name)));
for (const name of FLAGS) {
  const onclick = () => {
    flag = flag === name ? "" : name;
    filtersChanged();
  };
  $("#flags").append(el("button", { type: "button", value: name, onclick }, `${name} `, el("span")));
}
form.addEventListener("input", filtersChanged);
form.addEventListener("submit", (event) => event.preventDefault());
$("#more").addEventListener("click", () => showMore()[0].querySelector("a").focus());
listCases();
