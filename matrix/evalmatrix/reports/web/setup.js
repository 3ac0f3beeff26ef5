// What one trial was sent and judged by, as facts for the list above its trace.

const CHECK_TONES = { "not judged": "reference" };

function checkView({ name, result, asks = [], remarks = [] }) {
  const what = el(
    "div",
    {},
    el("code", {}, el("b", {}, name)),
    asks.map((asked) => [" ", el("span", { class: "asked" }, asked)]),
    remarks.map((remark) => el("p", { class: "quiet" }, remark)),
  );
  return el("div", { class: "check" }, badge(CHECK_TONES[result] ?? result), what);
}

/** Its summary is one line, cut off where the room ends. */
const folded = (summary, ...content) => el("details", { class: "folded" }, el("summary", {}, summary), content);
const verbatim = (text) => el("pre", {}, el("code", {}, text));

function toolsView(tools) {
  const definitions = tools.map(([name, description, parameters]) => verbatim(`${name}: ${description}\n${parameters}`));
  return folded(tools.map(([name]) => name).join(", "), definitions);
}

function setupFacts({ description, goal, schema, prompts, tools, requestNotes, checks }) {
  return {
    Description: description,
    "User's goal": goal,
    Schema: schema && [folded(schema, verbatim(schema))],
    Prompt: prompts.map((prompt) => folded(prompt.slice(0, 300), verbatim(prompt))),
    Tools: tools.length && [toolsView(tools)],
    Requests: requestNotes.map((note) => el("p", {}, note)),
    Checks: checks.map(checkView),
  };
}
