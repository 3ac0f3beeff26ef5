// The charts of pass rate against cost and latency, and the spread of trials.

/** Round values from zero to just past `highest`. */
function ticks(highest, most) {
  const rough = (highest || 1) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((each) => each * power >= rough);
  return Array.from({ length: Math.ceil((highest || 1) / step) + 1 }, (_, index) => index * step);
}

/** The nearest place beside a point where its name covers nothing in `taken`, which then holds it too. */
function placeName(point, length, taken, [left, top, right, bottom]) {
  const places = [0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, 7, 8, 9, 10].flatMap((lines) =>
    [point.x + 12, point.x - 12 - length].map((x) => ({ x, y: point.y - 7 + lines * 15, width: length, height: 14 })),
  );
  // In a narrow chart a long name may fit on neither side, and then goes above or below the point.
  const centred = Math.max(left, Math.min(point.x - length / 2, right - length));
  places.push(...[-1, 1, -2, 2, -3, 3].map((lines) => ({ x: centred, y: point.y - 7 + lines * 15, width: length, height: 14 })));
  const inside = places.filter(({ x, y }) => x >= left && x + length <= right && y >= top && y + 14 <= bottom);
  const apart = (a, b) => a.x + a.width <= b.x || b.x + b.width <= a.x || a.y + a.height <= b.y || b.y + b.height <= a.y;
  const place = inside.find((each) => taken.every((other) => apart(each, other))) ?? inside[0] ?? places[0];
  taken.push(place);
  return place;
}

function drawScatter(holder) {
  const measure = holder.dataset.measure;
  const known = [...baselines, ...targets].filter((target) => target[measure].value != null && target.rate != null);
  const unknown = targets.filter((target) => !known.includes(target)).map((target) => target.name);
  const missing = unknown.length ? el("p", { class: "quiet" }, `Not drawn, ${measure} unknown: ${unknown.join(", ")}`) : "";
  if (!known.length) return holder.replaceChildren(missing);

  const [width, height] = [holder.clientWidth, 250];
  const [left, top, right, bottom] = [40, 16, width - 20, height - 24];
  const across = ticks(Math.max(...known.map((target) => target[measure].value)) * 1.1, width < 420 ? 3 : 5);
  const drops = ticks(Math.max(0.04, ...known.map((target) => 1 - (target.interval?.[0] ?? target.rate))), 5);
  const x = (value) => left + (value / across.at(-1)) * (right - left);
  const y = (rate) => top + ((1 - rate) / drops.at(-1)) * (bottom - top);
  const points = known.map((target) => {
    const [low, high] = (target.interval ?? [target.rate, target.rate]).map(y);
    return { target, x: x(target[measure].value), y: y(target.rate), low, high };
  });
  const best = points.filter(({ target }) => target[measure].frontier).sort((a, b) => a.x - b.x);
  const described = ({ target }) =>
    `${target.name}: ${target.quality}, ${target[measure].text}${target[measure].frontier ? ", on the frontier" : ""}`;
  const chart = svg(
    "svg",
    { width, height, role: "img", "aria-label": points.map(described).join("; ") },
    drops.map((drop) => [
      svg("path", { class: "grid", d: `M${left} ${y(1 - drop)}H${right}` }),
      svg("text", { x: left - 7, y: y(1 - drop) + 4, "text-anchor": "end" }, `${+(100 - drop * 100).toFixed(1)}%`),
    ]),
    across.map((value) => svg("text", { x: x(value), y: height - 6, "text-anchor": "middle" }, UNITS[measure](value))),
    best.length && svg("path", { class: "frontier", d: `M${best.map((each) => `${each.x} ${each.y}`).join("L")}` }),
  );
  holder.replaceChildren(chart, missing);

  const taken = points.map((point) => {
    const y = Math.min(point.high, point.y - 7);
    return { x: point.x - 7, y, width: 14, height: Math.max(point.low, point.y + 7) - y };
  });
  for (const point of points) {
    const { target, x, y, low, high } = point;
    const shown = target.name.length > 34 ? `${target.name.slice(0, 12)}…${target.name.slice(-21)}` : target.name;
    const name = svg("text", { class: "name" }, shown);
    const group = svg("g", { class: target.verdict }, svg("title", {}, described(point)), name);
    chart.append(group);
    const place = placeName(point, name.getComputedTextLength(), taken, [left, -6, width + 14, bottom]);
    fill(name, { x: place.x, y: place.y + 11 }, []);
    const nearest = Math.max(place.x - 2, Math.min(x, place.x + place.width + 2));
    fill(group, {}, [
      nearest !== x && Math.abs(place.y + 7 - y) > 1 && svg("path", { class: "leader", d: `M${x} ${y}L${nearest} ${place.y + 7}` }),
      svg("path", { class: "whisker", d: `M${x - 4} ${low}h8M${x} ${low}V${high}M${x - 4} ${high}h8` }),
      baselines.includes(target)
        ? svg("path", { class: "dot", d: `M${x} ${y - 8}l8 8l-8 8l-8-8z` })
        : svg("circle", { class: target[measure].frontier ? "dot best" : "dot", cx: x, cy: y, r: 5 }),
    ]);
  }
}

function drawSpread(holder) {
  const [measure, width, height] = [holder.dataset.measure, holder.clientWidth, 26];
  const label = UNITS[measure];
  const rows = targets.map((target) => {
    const { histogram, caption } = target[measure];
    const heading = el("p", {}, target.name, el("span", { class: "quiet" }, histogram ? caption : "unknown"));
    if (!histogram) return heading;
    const { edges, counts } = histogram;
    const [step, tallest] = [width / counts.length, Math.max(...counts)];
    const bars = counts.map((trials, index) => {
      const tall = Math.max(2, (trials / tallest) * height);
      const box = { class: "bar", x: index * step + 1, y: height - tall, width: Math.max(1, step - 2), height: tall, rx: 1.5 };
      const title = `${plural(trials, "trial")} from ${label(edges[index])} to ${label(edges[index + 1])}`;
      return trials && svg("rect", box, svg("title", {}, title));
    });
    const floor = svg("path", { class: "grid", d: `M0 ${height + 0.5}H${width}` });
    return [heading, svg("svg", { width, height, role: "img", "aria-label": `${target.name}: ${caption}` }, floor, bars)];
  });
  const edges = targets.find((target) => target[measure].histogram)?.[measure].histogram.edges ?? [];
  const last = edges.length - 1;
  const marked = new Set(edges.length ? (width < 420 ? [0, 0.5, 1] : [0, 0.25, 0.5, 0.75, 1]).map((at) => Math.round(at * last)) : []);
  const axis = [...marked].map((index) => {
    const anchor = index === 0 ? "start" : index === last ? "end" : "middle";
    return svg("text", { x: (index / last) * width, y: 16, "text-anchor": anchor }, label(+edges[index].toPrecision(2)));
  });
  holder.replaceChildren(...rows.flat(), svg("svg", { width, height: 20, "aria-hidden": "true" }, axis));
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
