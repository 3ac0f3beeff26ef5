// The charts of pass rate against cost and latency, and the spread of trials.

/** Round values from zero to just past `highest`. */
function ticks(highest, most) {
  const rough = (highest || 1) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((each) => each * power >= rough);
  return Array.from({ length: Math.ceil((highest || 1) / step) + 1 }, (_, index) => index * step);
}

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

/** The nearest place beside a point where its name covers nothing in `taken`, which then holds it too. */
function placeName(point, width, taken, { left, top, right, bottom }) {
  const place = (x, lines) => ({ x, y: point.y - 7 + lines * 15, width, height: 14 });
  const linesAway = [0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, 7, 8, 9, 10];
  const beside = linesAway.flatMap((lines) => [place(point.x + 12, lines), place(point.x - 12 - width, lines)]);
  // In a narrow chart a long name may fit on neither side, and then goes above or below the point.
  const centred = Math.max(left, Math.min(point.x - width / 2, right - width));
  const places = [...beside, ...[-1, 1, -2, 2, -3, 3].map((lines) => place(centred, lines))];
  const inside = places.filter(({ x, y, height }) => x >= left && x + width <= right && y >= top && y + height <= bottom);
  const chosen = inside.find((each) => !taken.some((other) => overlap(each, other))) ?? inside[0] ?? places[0];
  taken.push(chosen);
  return chosen;
}

/** The scales of a scatter chart, and its grid. */
function scatterAxes(drawn, measure, { left, top, right, bottom }) {
  const values = ticks(Math.max(...drawn.map((target) => target[measure].value)) * 1.1, right < 400 ? 3 : 5);
  const drops = ticks(Math.max(0.04, ...drawn.map((target) => 1 - (target.interval?.[0] ?? target.rate))), 5);
  const x = (value) => left + (value / values.at(-1)) * (right - left);
  const y = (rate) => top + ((1 - rate) / drops.at(-1)) * (bottom - top);
  const rateLines = drops.map((drop) => [
    svg("path", { class: "grid", d: `M${left} ${y(1 - drop)}H${right}` }),
    svg("text", { x: left - 7, y: y(1 - drop) + 4, "text-anchor": "end" }, `${+(100 - drop * 100).toFixed(1)}%`),
  ]);
  const valueLabels = values.map((value) => svg("text", { x: x(value), y: bottom + 18, "text-anchor": "middle" }, UNITS[measure](value)));
  return { x, y, grid: [rateLines, valueLabels] };
}

function scatterPoint(target, measure, axes) {
  const { value, text, frontier } = target[measure];
  const [low, high] = (target.interval ?? [target.rate, target.rate]).map(axes.y);
  const description = `${target.name}: ${target.quality}, ${text}${frontier ? ", on the frontier" : ""}`;
  return { target, x: axes.x(value), y: axes.y(target.rate), low, high, frontier, description };
}

/** What a point and its whisker cover. */
function pointBox({ x, y, low, high }) {
  const top = Math.min(high, y - 7);
  return { x: x - 7, y: top, width: 14, height: Math.max(low, y + 7) - top };
}

/** `chart` is in the page already, since a name has to be measured before it is placed. */
function drawPoint(chart, point, taken, room) {
  const { target, x, y, low, high } = point;
  const shown = target.name.length > 34 ? `${target.name.slice(0, 12)}…${target.name.slice(-21)}` : target.name;
  const name = svg("text", { class: "name" }, shown);
  const group = svg("g", { class: target.verdict }, svg("title", {}, point.description), name);
  chart.append(group);
  const place = placeName(point, name.getComputedTextLength(), taken, room);
  fill(name, { x: place.x, y: place.y + 11 }, []);

  const nameEdge = Math.max(place.x - 2, Math.min(x, place.x + place.width + 2));
  const needsLeader = nameEdge !== x && Math.abs(place.y + 7 - y) > 1;
  const dot = baselines.includes(target)
    ? svg("path", { class: "dot", d: `M${x} ${y - 8}l8 8l-8 8l-8-8z` })
    : svg("circle", { class: point.frontier ? "dot best" : "dot", cx: x, cy: y, r: 5 });
  fill(group, {}, [
    needsLeader && svg("path", { class: "leader", d: `M${x} ${y}L${nameEdge} ${place.y + 7}` }),
    svg("path", { class: "whisker", d: `M${x - 4} ${low}h8M${x} ${low}V${high}M${x - 4} ${high}h8` }),
    dot,
  ]);
}

function drawScatter(holder) {
  const measure = holder.dataset.measure;
  const drawn = [...baselines, ...targets].filter((target) => target[measure].value != null && target.rate != null);
  const unknown = targets.filter((target) => !drawn.includes(target)).map((target) => target.name);
  const remark = unknown.length ? el("p", { class: "quiet" }, `Not drawn, pass rate or ${measure} unknown: ${unknown.join(", ")}`) : "";
  if (!drawn.length) return holder.replaceChildren(remark);

  const [width, height] = [holder.clientWidth, 250];
  const plot = { left: 40, top: 16, right: width - 20, bottom: height - 24 };
  const axes = scatterAxes(drawn, measure, plot);
  const points = drawn.map((target) => scatterPoint(target, measure, axes));
  const corners = points.filter((point) => point.frontier).sort((a, b) => a.x - b.x).map(({ x, y }) => `${x} ${y}`);
  const frontier = corners.length && svg("path", { class: "frontier", d: `M${corners.join("L")}` });
  const label = points.map((point) => point.description).join("; ");
  const chart = svg("svg", { width, height, role: "img", "aria-label": label }, axes.grid, frontier);
  holder.replaceChildren(chart, remark);

  const taken = points.map(pointBox);
  for (const point of points) drawPoint(chart, point, taken, { ...plot, top: -6, right: width + 14 });
}

function histogramView(target, measure, width) {
  const { histogram, caption } = target[measure];
  const heading = el("p", {}, target.name, el("span", { class: "quiet" }, histogram ? caption : "unknown"));
  if (!histogram) return [heading];
  const { edges, counts, outliers, highest } = histogram;
  const [height, step, tallest] = [26, width / counts.length, Math.max(...counts)];
  const bars = counts.map((trials, index) => {
    const tall = Math.max(2, (trials / tallest) * height);
    const box = { class: "bar", x: index * step + 1, y: height - tall, width: Math.max(1, step - 2), height: tall, rx: 1.5 };
    const title = `${plural(trials, "trial")} from ${UNITS[measure](edges[index])} to ${UNITS[measure](edges[index + 1])}`;
    return trials && svg("rect", box, svg("title", {}, title));
  });
  const floor = svg("path", { class: "grid", d: `M0 ${height + 0.5}H${width}` });
  const chart = svg("svg", { width, height, role: "img", "aria-label": `${target.name}: ${caption}` }, floor, bars);
  if (!outliers) return [heading, chart];
  return [heading, chart, el("p", { class: "outliers" }, `${plural(outliers, "trial")} off the scale, up to ${UNITS[measure](highest)} →`)];
}

function histogramAxis(edges, measure, width) {
  const shares = width < 420 ? [0, 0.5, 1] : [0, 0.25, 0.5, 0.75, 1];
  const labels = shares.map((share) => {
    const edge = edges[Math.round(share * (edges.length - 1))];
    const anchor = { 0: "start", 1: "end" }[share] ?? "middle";
    return svg("text", { x: share * width, y: 16, "text-anchor": anchor }, UNITS[measure](+edge.toPrecision(2)));
  });
  return svg("svg", { width, height: 20, "aria-hidden": "true" }, labels);
}

function drawSpread(holder) {
  const [measure, width] = [holder.dataset.measure, holder.clientWidth];
  const edges = targets.find((target) => target[measure].histogram)?.[measure].histogram.edges; // all have the same
  holder.replaceChildren(...targets.flatMap((target) => histogramView(target, measure, width)));
  if (edges) holder.append(histogramAxis(edges, measure, width));
}

let drawnWidth = 0;
function drawCharts() {
  if (drawnWidth === $("main").clientWidth) return;
  drawnWidth = $("main").clientWidth;
  document.querySelectorAll(".scatter").forEach(drawScatter);
  document.querySelectorAll(".spread").forEach(drawSpread);
}
addEventListener("resize", drawCharts);
drawCharts();
