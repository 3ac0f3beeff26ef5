// Which cases the list holds, and in what order.

const FLAGS = ["failing", "regressed", "fixed", "flaky", "unsafe", "drifted"];
const hasFlag = (cell, name) => (name === "failing" ? /[fue]/.test(cell.outcomes) : cell.flags.includes(name));

/** For each order, what a cell is sorted by. The lowest comes first, and an unknown figure last. */
const SORT_KEYS = {
  "": urgency,
  change: (cell) => cell.change ?? Infinity,
  cost: (cell) => -(cell.cost.rise ?? -Infinity),
  latency: (cell) => -(cell.latency.rise ?? -Infinity),
  costliest: (cell) => -(cell.cost.value ?? -Infinity),
  slowest: (cell) => -(cell.latency.value ?? -Infinity),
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

/** All that the page can show of one target's failures on a case, in lower case. Each is a text, with its trial if it has one. */
function failuresShown(target, item) {
  const { reasons, failures, alignments } = detailOf(target, item);
  const shown = [...failures, ...reasons.map((text) => ({ text }))];
  const { outcomes } = cellOf(target, item);
  for (const [trial, place] of Object.entries(alignments)) {
    if (outcomes[trial - 1] === "p") continue;
    const failed = readAlignment(place).right.entries.flatMap((entry) => entry.failed ?? []);
    for (const { check, text, cause } of failed) shown.push({ text: `${check} ${text}`, cause, trial });
  }
  return shown.map(({ text, cause, trial }) => ({ text: `${cause ?? ""}\n${text}`.toLowerCase(), cause, trial }));
}

/** By case. It is built at the first search. */
function failureIndex(target) {
  if (target.failureIndex) return target.failureIndex;
  const index = cases.map((item) => failuresShown(target, item));
  for (const { cause, example, cases: members } of [...target.causes, ...target.drifts]) {
    const text = cause.toLowerCase();
    for (const member of members) index[member].push({ text });
    if (example) index[example[0]].push({ text: example[2].toLowerCase(), cause, trial: example[1] });
  }
  return (target.failureIndex = index);
}

/** The terms that the case's own facts lack, and that its failures must hold. */
function termsLeft(item, terms) {
  const own = [item.id, item.kind, item.suite, ...item.tags].join("\n").toLowerCase();
  return terms.filter((term) => !own.includes(term));
}

const failsWith = (target, item, term) => failureIndex(target)[item.index].some(({ text }) => text.includes(term));

function holdsAll(item, terms, chosen) {
  return termsLeft(item, terms).every((term) => chosen.some((target) => failsWith(target, item, term)));
}

/** Why the list holds a case where it does: the target that fits the filters best, and its failure that was found. */
function bestMatch(item, { terms, flag, sort, chosen }) {
  const wanted = termsLeft(item, terms);
  const ranked = chosen.map((target) => {
    const cell = cellOf(target, item);
    const misses = wanted.filter((term) => !failsWith(target, item, term)).length + (flag && !hasFlag(cell, flag) ? 1 : 0);
    return { target, misses, key: SORT_KEYS[sort](cell), urgency: urgency(cell) };
  });
  const [{ target, key }] = ranked.sort((a, b) => a.misses - b.misses || a.key - b.key || a.urgency - b.urgency);
  return { target, key, failure: failureFound(target, item, wanted) };
}

function failureFound(target, item, wanted) {
  if (!wanted.length) return undefined;
  return failureIndex(target)[item.index].find(({ text, trial }) => trial && wanted.every((term) => text.includes(term)));
}

/** Lowest for the very id, then for an id that holds every term, then for one that holds some. */
function idRank(item, terms) {
  const id = item.id.toLowerCase();
  if (id === terms.join(" ")) return -1;
  return terms.filter((term) => !id.includes(term)).length;
}

/** Each case with its best match, in order. A search ranks ids first, unless an order was asked for. */
function sortedMatches(items, filters) {
  const matches = items.map((item) => ({ item, rank: filters.sort ? 0 : idRank(item, filters.terms), ...bestMatch(item, filters) }));
  return matches.sort((a, b) => a.rank - b.rank || a.key - b.key || a.item.index - b.item.index);
}
