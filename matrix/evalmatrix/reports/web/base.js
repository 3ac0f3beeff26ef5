"use strict";
// The scripts are joined in the order that page.py lists. Text reaches the page only as text nodes.

const { pool, cases: caseRows, targets, baselines, opened, commands } = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const GLYPHS = { pass: "✓", fail: "✕", unsafe: "▲", undecided: "?", error: "?", reference: "◇" };
const OUTCOMES = { p: "passed", f: "failed", u: "unsafe", e: "error", "-": "missing" };

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const badge = (tone, word = tone) =>
  el("span", { class: `badge ${tone}` }, el("span", { "aria-hidden": "true" }, `${GLYPHS[tone]} `), word);
const tag = (word) => el("span", { class: "tag" }, word);
const square = (letter) => el("i", { class: `trial ${letter === "-" ? "m" : letter}` });

const cases = caseRows.map(([id, facts, quoted = id], index) => {
  const [kind, suite, quotedSuite, tags] = pool[facts];
  return { index, id, quoted, kind, suite, quotedSuite, tags };
});
targets.forEach((target, index) => (target.index = index));
const targetNamed = (name) => targets.find((target) => target.name === name);

/** How one target did on one case. */
function cellOf(target, item) {
  const [verdict, flags, outcomes, rate, was] = pool[target.cells[item.index]] ?? ["undecided", [], "", "?", ""];
  return { verdict, flags, outcomes, rate, was };
}

// What is open and how the cases are filtered is kept in the address, so that any view is a link.
const route = () => Object.fromEntries(new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : ""));
const link = (fields) => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
const caseLink = (item, target, trial) => link({ case: item.id, target: target?.name, trial });

/** What the page holds of a case beyond its outcomes, which in a large run may be nothing. */
function detailOf(target, item) {
  const [detail, views] = opened[`${target.index}/${item.index}`] ?? [null, {}];
  const [example, reasons, failures, drift, figures] = pool[detail] ?? [null, [], [], null, null];
  return {
    example,
    views,
    figures,
    drift: pool[drift],
    reasons: reasons.map((reason) => pool[reason]),
    failures: failures.map(([cause, trials, trial, unsafe, text]) => ({ cause: pool[cause], trials, trial, unsafe, text: pool[text] })),
  };
}
