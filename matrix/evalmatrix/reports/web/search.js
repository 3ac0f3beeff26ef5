// Which cases the list holds, and in what order.

const FLAGS = ["failing", "regressed", "fixed", "flaky", "unsafe", "drifted"];
const hasFlag = (cell, name) => (name === "failing" ? /[fue]/.test(cell.outcomes) : cell.flags.includes(name));

/** For each order, what a cell is sorted by. The lowest comes first, and an unknown figure last. */
const SORT_KEYS = {
  "": urgency,
  change: (cell) => cell.change ?? Infinity,
  cost: (cell) => -(cell.cost ?? -Infinity),
  latency: (cell) => -(cell.latency ?? -Infinity),
};

/** As `urgency` in wording.py: each sign outweighs all that follow it, and the pass rate breaks ties. */
function urgency({ flags, verdict, share }) {
  const signs = [flags.includes("unsafe"), verdict === "fail", flags.includes("regressed"), verdict === "undecided"];
  const rank = signs.reduce((sum, sign) => sum * 2 + (sign ? 0 : 1), 0);
  return rank * 2 + (share ?? 1);
}

/** The words of a query, in lower case. Words in double quotes stay together. */
function termsOf(query) {
  const found = query.toLowerCase().matchAll(/["“”]([^"“”]+)["“”]|[^\s"“”]+/g);
  return [...found].map(([word, phrase]) => phrase ?? word);
}

/** For each case, all that the search reads of one target's trials: causes, drifts and the texts of failures. */
function failureTexts(target) {
  if (target.failureTexts) return target.failureTexts;
  const texts = cases.map((item) => detailOf(target, item).failures.map((failure) => failure.text));
  for (const cause of [...target.causes, ...target.drifts]) {
    for (const index of cause.cases) texts[index].push(cause.cause);
  }
  target.failureTexts = texts.map((parts) => parts.join("\n").toLowerCase());
  return target.failureTexts;
}

function holdsAll(item, terms, chosen) {
  const own = [item.id, item.kind, item.suite, ...item.tags].join("\n").toLowerCase();
  return terms.every((term) => own.includes(term) || chosen.some((target) => failureTexts(target)[item.index].includes(term)));
}

/** Lowest for the very id, then for an id that holds every term, then for one that holds some. */
function idRank(item, terms) {
  const id = item.id.toLowerCase();
  if (id === terms.join(" ")) return -1;
  return terms.filter((term) => !id.includes(term)).length;
}

/** By the chosen target that comes first in that order. A search ranks ids first, unless an order was asked for. */
function sortedCases(items, sort, terms, chosen) {
  const keyed = items.map((item) => ({
    item,
    rank: sort ? 0 : idRank(item, terms),
    key: Math.min(...chosen.map((target) => SORT_KEYS[sort](cellOf(target, item)))),
  }));
  keyed.sort((a, b) => a.rank - b.rank || a.key - b.key || a.item.index - b.item.index);
  return keyed.map(({ item }) => item);
}
