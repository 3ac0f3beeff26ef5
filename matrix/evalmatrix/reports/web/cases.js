// The list of cases, and its filters.

const FIRST_ROWS = 40;
const MOST_SQUARES = 10;
const form = $("#filters");
let listing = { key: null, flag: "", sort: "", terms: [], chosen: targets, matches: [] }; // what the list shows now

function outcomeCounts(outcomes) {
  const counts = Object.keys(OUTCOMES).map((letter) => [letter, outcomes.split(letter).length - 1]);
  return counts.filter(([, trials]) => trials);
}

function outcomeStrip(outcomes) {
  if (outcomes.length <= MOST_SQUARES) return [...outcomes].map(square);
  return outcomeCounts(outcomes).map(([letter, trials]) => [square(letter), el("small", { class: "quiet" }, `${count(trials)}\u00a0`)]);
}

/** A case's cost or latency with its change. `inFull` gives that in dollars or seconds as well. */
function figureText(cell, measure, inFull) {
  const { value, change, rise } = cell[measure];
  if (value == null) return `${measure} unknown`;
  const figure = UNITS[measure](value);
  if (!change || percent(Math.abs(change)) === "0%") return figure;
  if (inFull && rise) return `${figure}, ${signed(rise, UNITS[measure])} (${signed(change, percent)})`;
  return `${figure} ${signed(change, percent)}`;
}

/** The figure that the list is sorted by, or else both the cost and the latency. */
function measuresOf(cell) {
  if (listing.sort === "change") return cell.points;
  const measure = { cost: "cost", costliest: "cost", latency: "latency", slowest: "latency" }[listing.sort];
  if (measure) return figureText(cell, measure, true);
  return Object.keys(UNITS).map((each) => figureText(cell, each).replaceAll(" ", "\u00a0")).join(" · ");
}

function resultCell(target, item) {
  const cell = cellOf(target, item);
  const words = [...cell.flags.map(flagWords), cell.was && cell.was !== cell.rate && `was\u00a0${cell.was}`].filter(Boolean).join(", ");
  const measures = measuresOf(cell);
  const counts = outcomeCounts(cell.outcomes).map(([letter, trials]) => `${trials} ${OUTCOMES[letter]}`);
  const spoken = [`${item.id} on ${target.name}`, ...counts, words, measures].filter(Boolean).join(", ");
  const tone = ["fail", "undecided"].includes(cell.verdict) ? cell.verdict : "neutral";
  const failure = failureFound(target, item, termsLeft(item, listing.terms));
  const result = el(
    "a",
    { class: `result ${tone}`, href: caseLink(item, target, failure), "aria-label": spoken },
    el("span", {}, outcomeStrip(cell.outcomes), el("span", { class: "rate" }, cell.rate)),
    measures && el("small", { class: "measures" }, measures),
    words && el("small", {}, words),
  );
  return el("td", { "data-label": target.name }, result);
}

function caseRow({ item, target, failure }) {
  const name = el("a", { href: caseLink(item, target, failure) }, item.id);
  const head = el("th", { scope: "row" }, name, el("small", {}, item.kind));
  return el("tr", {}, head, listing.chosen.map((each) => resultCell(each, item)));
}

function showRows(total) {
  const body = $("#list tbody");
  fill(body, {}, listing.matches.slice(body.rows.length, total).map(caseRow));
  const [shown, all] = [body.rows.length, listing.matches.length];
  $("#more").hidden = shown === all;
  $("#count").textContent = all ? `${count(shown)} of ${plural(all, "case")}` : "No case matches these filters.";
}

/** Sets the form to `filters`, leaving out what this run does not have. */
function setForm(filters) {
  if (form.elements.q.value !== (filters.q ?? "")) form.elements.q.value = filters.q ?? "";
  for (const select of form.querySelectorAll("select")) {
    select.value = filters[select.name];
    if (select.selectedIndex < 0) select.selectedIndex = 0;
  }
}

/** Draws the list, unless it already shows these filters. Returns whether it drew. */
function drawList(filters) {
  const key = JSON.stringify(FILTERS.map((name) => filters[name] || ""));
  if (key === listing.key) return false;
  setForm(filters);
  const { q, target, class: kind, sort } = Object.fromEntries(new FormData(form));
  const chosen = target ? [targetNamed(target)] : targets;
  const terms = termsOf(q);
  const found = cases.filter((item) => (!kind || item.kind === kind) && holdsAll(item, terms, chosen));
  const flag = FLAGS.includes(filters.flag) ? filters.flag : "";
  const withFlag = (name) => found.filter((item) => chosen.some((each) => hasFlag(cellOf(each, item), name)));
  for (const button of $("#flags").children) {
    button.lastChild.textContent = count(withFlag(button.value).length);
    button.setAttribute("aria-pressed", button.value === flag);
  }
  listing = { key, flag, sort, terms, chosen };
  listing.matches = sortedMatches(flag ? withFlag(flag) : found, listing);

  const heads = ["Case", ...chosen.map((each) => each.name)].map((name) => el("th", { scope: "col" }, name));
  $("#list").style.setProperty("--targets", chosen.length);
  $("#list").replaceChildren(el("thead", {}, el("tr", {}, heads)), el("tbody"));
  showRows(Math.max(FIRST_ROWS, Number.parseInt(filters.rows) || 0));
  $("#list").parentNode.scrollTop = 0;
  return true;
}

/** A change in the form takes the place of the view before it, so that Back does not undo it letter by letter. */
function changeFilters(changes) {
  const filters = { ...Object.fromEntries(new FormData(form)), flag: listing.flag, ...changes };
  const isFiltered = Object.values(filters).some(Boolean);
  history.replaceState(null, "", addressOf({ filters, at: isFiltered ? "" : "cases" }));
  drawList(filters);
}

function showMoreRows() {
  const [shown, scrolled] = [$("#list tbody").rows.length, $("#list").parentNode.scrollTop];
  changeFilters({ rows: `${shown * 2 + FIRST_ROWS}` });
  $("#list").parentNode.scrollTop = scrolled;
  $("#list tbody").rows[shown].querySelector("a").focus();
}

function flagButton(name) {
  const onclick = () => changeFilters({ flag: listing.flag === name ? "" : name });
  return el("button", { type: "button", value: name, onclick }, `${name} `, el("span"));
}

fill(form.elements.target, {}, targets.map((target) => el("option", { value: target.name }, target.name)));
fill($("#flags"), {}, FLAGS.map(flagButton));
form.addEventListener("input", () => changeFilters({}));
form.addEventListener("submit", (event) => event.preventDefault());
$("#more").addEventListener("click", showMoreRows);
