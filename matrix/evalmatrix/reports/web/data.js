// Reading what page_data.py wrote. A value that repeats stands once in `shared`, and is named by its place there.

const data = JSON.parse($("#data").textContent);
const { shared, targets, baselines, attachments, commands } = data;

const cases = data.cases.map(([id, facts, quoted = id], index) => {
  const [kind, suite, quotedSuite, tags, markerName, marker] = shared[facts];
  return { index, id, quoted, kind, suite, quotedSuite, tags, markerName, marker };
});
targets.forEach((target, index) => (target.index = index));

const caseById = new Map(cases.map((item) => [item.id, item]));
const targetNamed = (name) => targets.find((target) => target.name === name);

/** How one target did on one case. */
function cellOf(target, item) {
  const [verdict, flags, outcomes, share, change, rate, was, points] = shared[target.cells[item.index]];
  const [cost, latency] = [target.costs[item.index], target.latencies[item.index]].map(readFigure);
  return { verdict, flags, outcomes, share, change, rate, was, points, cost, latency };
}

/** `change` is relative to the reference side, and `rise` is the same in dollars or seconds. Any of them may be unknown. */
function readFigure([value, change]) {
  const rise = change > -1 ? (value * change) / (1 + change) : undefined;
  return { value, change, rise };
}

/** What the page holds of a case beyond its outcomes, which in a large run may be nothing. */
function detailOf(target, item) {
  const [place, alignments] = data.details[`${target.index}/${item.index}`] ?? [null, {}];
  const [example, reasons, failures, drift, takes] = shared[place] ?? [null, [], [], null, null];
  return {
    example,
    alignments,
    takes: shared[takes],
    drift: shared[drift],
    reasons: reasons.map((reason) => shared[reason]),
    failures: failures.map(readFailure),
  };
}

function readFailure([cause, trials, trial, unsafe, text]) {
  return { cause: shared[cause], trials, trial, unsafe, text: shared[text] };
}

function readAlignment(place) {
  const [leftPlace, rightPlace, setup, letters, firstDifference] = shared[place];
  const left = leftPlace == null ? null : readTimeline(leftPlace);
  return { left, right: readTimeline(rightPlace), setup: readSetup(setup), letters, firstDifference };
}

/** What a trial was sent and judged by. */
function readSetup(place) {
  const [purpose, prompts, tools, requestNotes, checks] = shared[place];
  const values = (places) => places.map((each) => shared[each]);
  return { ...shared[purpose], prompts: values(prompts), tools: values(shared[tools]), requestNotes, checks: values(checks) };
}

function readTimeline(place) {
  const [title, verdict, spent, entryPlaces, spentByEntry] = shared[place];
  const entries = shared[entryPlaces].map((entry, index) => ({ ...shared[entry], spent: spentByEntry[index] }));
  return { title: shared[title], verdict, spent, entries };
}
