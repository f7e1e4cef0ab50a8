// Charts of the last minutes, from the differences between readings of the proxy's metrics.

import { byId, html, legend, svg } from "./dom.js";

const EVERY_MS = 2000;
const POINTS = 90;
const [WIDTH, HEIGHT, LEFT] = [520, 150, 44];

const percent = (value) => `${Math.round(100 * value)}%`;
const plain = (value) => `${+value.toPrecision(3)}`;

// Each line is a function of what changed between two readings. `over` readings are pooled.
const CHARTS = [
  {
    title: "Latency, ms",
    format: plain,
    lines: {
      "rerank, median": (gone) => quantile(gone, "rerank", 0.5),
      "rerank, p99": (gone) => quantile(gone, "rerank", 0.99),
      "engine, median": (gone) => quantile(gone, "engine", 0.5),
    },
  },
  {
    title: "Searches a second, by outcome",
    format: plain,
    lines: each(["applied", "degraded", "skipped"], (outcome) => (gone, seconds) => {
      return gone("searches_total", `outcome="${outcome}"`) / seconds;
    }),
  },
  {
    title: "Cache hits",
    format: percent,
    top: 1,
    lines: each(["documents", "store", "queries", "rankings"], (name) => (gone) => {
      const lookups = (...more) => gone("cache_lookups_total", `cache="${name}"`, ...more);
      return lookups('result="hit"') / lookups();
    }),
  },
  {
    title: "Ranking quality, from users' events",
    format: percent,
    over: 10,
    lines: {
      "clicks a search": (gone) => events(gone, "click") / events(gone, "search"),
      "clicks in the top 3": (gone) => gone("click_rank_bucket", 'le="3.0"') / gone("click_rank_count"),
      "conversions a search": (gone) => events(gone, "conversion") / events(gone, "search"),
    },
  },
];

const readings = [];

export async function watch() {
  try {
    const lines = (await (await fetch("metrics")).text()).matchAll(/^es_rerank_(\w+)(\S*) (\S+)$/gm);
    const samples = [...lines].map(([, name, labels, value]) => ({ name, labels, value: +value }));
    readings.push({ at: performance.now() / 1000, samples });
    for (const chart of CHARTS) extend(chart);
    if (readings.length > 20) readings.shift();
    byId("live").replaceChildren(...CHARTS.map(draw));
  } catch {
    byId("live").replaceChildren(html("p", "problem", "The proxy does not answer."));
  }
  setTimeout(watch, EVERY_MS);
}

function each(names, make) {
  return Object.fromEntries(names.map((name) => [name, make(name)]));
}

function events(gone, action) {
  return gone("events_total", `action="${action}"`);
}

function quantile(gone, part, share) {
  const label = `part="${part}"`;
  const buckets = readings.at(-1).samples.filter((s) => s.name === "search_seconds_bucket" && s.labels.includes(label));
  const edges = buckets.map((s) => /le="(.*?)"/.exec(s.labels)[1]).filter((edge) => edge !== "+Inf");
  const wanted = share * gone("search_seconds_count", label);
  let [low, below] = [0, 0];
  for (const edge of wanted ? edges.sort((a, b) => a - b) : []) {
    const within = gone("search_seconds_bucket", label, `le="${edge}"`);
    if (within >= wanted) return 1000 * (low + ((edge - low) * (wanted - below)) / (within - below));
    [low, below] = [+edge, within];
  }
  return wanted ? 1000 * low : NaN;
}

function extend(chart) {
  const [earlier, now] = [readings.at(-1 - (chart.over ?? 1)) ?? readings[0], readings.at(-1)];
  const total = ({ samples }, name, labels) =>
    samples
      .filter((s) => s.name === name && labels.every((label) => s.labels.includes(label)))
      .reduce((sum, sample) => sum + sample.value, 0);
  const gone = (name, ...labels) => Math.max(total(now, name, labels) - total(earlier, name, labels), 0);
  const point = Object.values(chart.lines).map((line) => line(gone, now.at - earlier.at));
  chart.points = [...(chart.points ?? []), point].slice(-POINTS);
}

function draw({ title, lines, points, format, top }) {
  const highest = Math.max(...points.flat().filter(Number.isFinite), 0) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest));
  top ??= unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= highest);
  const x = (at) => LEFT + ((WIDTH - LEFT - 4) * at) / Math.max(points.length - 1, 15);
  const y = (value) => HEIGHT - 6 - ((HEIGHT - 16) * value) / top;
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${WIDTH}` }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const paths = Object.keys(lines).map((_, line) => {
    const has = (at) => Number.isFinite(points[at]?.[line]);
    const steps = points.map((point, at) => (has(at) ? `${has(at - 1) ? "L" : "M"}${x(at)} ${y(point[line])}h0` : ""));
    return svg("path", { class: `line tone${line}`, d: steps.join("") });
  });
  const names = Object.keys(lines).map((name, line) => {
    const now = points.at(-1)[line];
    return [name, html("b", "", Number.isFinite(now) ? format(now) : "–")];
  });
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }, grid, paths);
  return html("div", "card chart", html("h2", "", title), chart, legend(names));
}
