// The engine's order beside a pipeline's. Both are ordinary searches, with the user's credentials.

import { ask, byId, html, legend, svg } from "./dom.js";

const SHOWN = 10;
const ROW = 66; // As .hit is high in the style sheet.
const HEADINGS = ["title", "name", "headline", "subject", "label"];

let windows = {};
let latest = 0;

const credentials = () => ({ Authorization: byId("authorization").value });

export async function setUp() {
  ({ windows } = (await ask("pipelines")).json);
  const names = Object.keys(windows).filter((name) => name !== "off");
  if (!byId("pipeline").length) byId("pipeline").append(...names.map((name) => new Option(name)));
  // A user who may not list indices can still type a name.
  const listing = "../_cat/indices?format=json&h=index,docs.count&s=docs.count:desc";
  const { json } = await ask(listing, { headers: credentials() }).catch(() => ({ json: [] }));
  const indices = json.map((each) => each.index).filter((name) => !/^\.|^ubi_/.test(name));
  byId("indices").replaceChildren(...indices.map((name) => new Option(name)));
  byId("index").value ||= indices[0] ?? "";
}

export async function compare() {
  const turn = ++latest;
  const pipeline = byId("pipeline").value;
  const query = { multi_match: { query: byId("query").value, tie_breaker: 0.5, lenient: true } };
  const search = (name, body) =>
    ask(`../${encodeURIComponent(byId("index").value)}/_search`, {
      body: { query, ...body },
      headers: { ...credentials(), "X-Rerank-Pipeline": name, "X-Rerank-Deadline-Ms": "10000" },
    });
  let view;
  try {
    const before = await search("off", { size: SHOWN });
    // Explaining is slow, so the time that is shown is that of a search without it.
    const timed = await search(pipeline, { size: SHOWN });
    const size = Math.max(Math.min(windows[pipeline], 200), SHOWN);
    view = sideBySide(pipeline, before, timed, await search(pipeline, { size, explain: true }));
  } catch (error) {
    view = html("p", "problem", error.message);
  }
  if (turn === latest) byId("comparison").replaceChildren(view);
}

function sideBySide(pipeline, before, timed, explained) {
  const [theirs, ours] = [before.json.hits.hits, explained.json.hits.hits];
  if (!theirs.length) return html("p", "empty", "Nothing matches.");
  const rankIn = (hits, hit) => hits.findIndex((h) => h._id === hit._id && h._index === hit._index);
  const reasons = ours.map((hit, rank) => reasonsOf(hit, rank));
  const stages = reasons.find((each) => each.parts.length)?.parts.map((part) => part.name) ?? [];
  const widest = Math.max(...reasons.slice(0, SHOWN).map((each) => lift(each.parts)), 1e-9);

  const left = theirs.map((hit, rank) => {
    const now = rankIn(ours, hit);
    return row(hit, rank, html("span", "fate", now >= SHOWN ? `to ${now + 1}` : ""));
  });
  const right = ours.slice(0, SHOWN).map((hit, rank) => {
    return row(hit, rank, why(reasons[rank].parts, widest), movement(reasons[rank].from, rank));
  });
  const moves = reasons.map((each, rank) => [each.from, rank]).filter((m) => Math.min(...m) < SHOWN);
  const outcome = timed.headers.get("X-Rerank");
  return html("div", "",
    html("div", "columns",
      html("div", "heading", html("h2", "", "Engine"), took(before)),
      html("div"),
      html("div", "heading", html("h2", "", pipeline), took(timed), html("span", `outcome ${outcome.split(";")[0]}`, outcome)),
      html("ol", "card before", left),
      threads(moves),
      html("ol", "card after", right),
    ),
    stages.length > 0 && html("div", "caption", "Bars show what lifted each hit:", legend(stages)),
  );
}

// What the proxy's explanation says: where the hit was, and each stage's part in its score.
function reasonsOf(hit, rank) {
  const from = /^es_rerank: .*engine's rank (\d+)/.exec(hit._explanation?.description ?? "");
  const stages = from ? hit._explanation.details.slice(0, -1) : [];
  const parts = stages.map((each) => ({ name: each.description.split("(")[0], value: each.value }));
  return { from: from ? from[1] - 1 : rank, parts };
}

const lift = (parts) => parts.reduce((sum, part) => sum + Math.max(part.value, 0), 0);

function why(parts, widest) {
  const pieces = parts.map((part, at) => {
    const piece = html("i", `tone${at}`);
    piece.style.width = `${(100 * Math.max(part.value, 0)) / widest}%`;
    return piece;
  });
  const bar = html("span", "why", pieces);
  bar.title = parts.map(({ name, value }) => `${name} ${value < 0 ? "" : "+"}${value.toFixed(2)}`).join("\n");
  return bar;
}

function movement(from, rank) {
  const [kind, sign] = from > rank ? ["up", "▲"] : from < rank ? ["down", "▼"] : ["same", "="];
  const badge = html("span", `move ${kind}`, `${sign} ${Math.abs(from - rank) || ""}`);
  badge.title = `The engine had it at ${from + 1}`;
  return badge;
}

function row(hit, rank, ...extras) {
  const texts = Object.entries(hit._source ?? {}).filter(([, value]) => typeof value === "string");
  const named = texts.find(([name, value]) => value && HEADINGS.includes(name.toLowerCase()));
  const rest = texts.filter((each) => each !== named).sort((a, b) => b[1].length - a[1].length);
  const [title, detail] = [named?.[1] ?? hit._id, rest[0]?.[1] ?? ""].map((text) => text.slice(0, 300));
  const words = html("div", "words", html("b", "", title), html("span", "quiet", detail));
  return html("li", "hit", html("span", "rank", rank + 1), words, extras);
}

function took({ headers }) {
  const times = [...(headers.get("Server-Timing") ?? "").matchAll(/dur=([\d.]+)/g)];
  return html("span", "quiet", `${times.reduce((sum, match) => sum + +match[1], 0).toFixed(1)} ms`);
}

function threads(moves) {
  const height = SHOWN * ROW;
  const y = (rank) => Math.min(rank * ROW + ROW / 2, height);
  const paths = moves.map(([from, to]) => {
    const kind = from > to ? "up" : from < to ? "down" : "same";
    return svg("path", { class: kind, d: `M0 ${y(from)}C40 ${y(from)} 40 ${y(to)} 80 ${y(to)}` });
  });
  return svg("svg", { class: "threads", width: 80, height, "aria-hidden": true }, paths);
}
