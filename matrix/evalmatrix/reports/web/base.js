"use strict";
// Building elements. The scripts are joined in the order that page.py lists. Text reaches the page only as text nodes.

const $ = (selector) => document.querySelector(selector);
const GLYPHS = { pass: "✓", fail: "✕", unsafe: "!", undecided: "?", error: "?", reference: "◇" };
const OUTCOMES = { p: "passed", f: "failed", u: "unsafe", e: "error", "-": "missing" };
const FLAG_WORDS = { unexercised: "not always exercised", extra_trials: "got extra trials" };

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

function badge(tone) {
  const word = tone === "reference" ? "not judged" : tone;
  return el("span", { class: `badge ${tone}` }, el("span", { "aria-hidden": "true" }, `${GLYPHS[tone]} `), word);
}
const tag = (word) => el("span", { class: "tag" }, word);
const flagWords = (flag) => FLAG_WORDS[flag] ?? flag;
const square = (letter) => el("i", { class: `trial ${letter === "-" ? "m" : letter}` });

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const significant = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const signed = (number, write) => `${number < 0 ? "-" : "+"}${write(Math.abs(number))}`;
const percent = (share) => `${count(Math.round(share * 100))}%`;
const capitalized = (words) => words[0].toUpperCase() + words.slice(1);
const UNITS = {
  cost: (dollars) => `$${significant(dollars)}`,
  latency: (seconds) => (seconds && seconds < 1 ? `${significant(seconds * 1000)} ms` : `${significant(seconds)} s`),
};
