// Each experiment's latest figures, with the buttons that steer it.

import { ask, byId, html } from "./dom.js";

const percent = (value) => `${(100 * value).toFixed(1)}%`;
const fixed = (digits) => (value) => value.toFixed(digits);
const METRICS = {
  ctr: ["CTR", percent],
  mrr: ["MRR", fixed(3)],
  session_depth: ["Clicks a session", fixed(2)],
  dwell_s: ["Dwell, s", fixed(1)],
  conversion: ["Conversion", percent],
  latency_ms: ["Latency, ms", fixed(1)],
  degraded: ["Degraded", percent],
};
const ACTIONS = {
  running: { advance: "Widen", pause: "Pause", roll_back: "Roll back" },
  paused: { resume: "Resume", roll_back: "Roll back" },
  rolled_back: { resume: "Start again" },
  complete: { roll_back: "Roll back" },
};

export const showExperiments = () => show();

async function show(order) {
  let views;
  try {
    const headers = { Authorization: `Bearer ${byId("token").value}` };
    const { experiments } = (await ask("experiments", { body: order, headers })).json;
    views = experiments.length ? experiments.map(card) : [html("p", "empty", "No experiment is configured.")];
  } catch (error) {
    const advice = byId("token").value ? error.message : "Enter the admin token under Credentials.";
    views = [html("p", "problem", advice)];
  }
  byId("experiments").replaceChildren(...views);
}

function card({ name, kind, pipelines, unit, state, phases, sampled }) {
  const offered = Object.entries(ACTIONS[state.status]).filter(([action]) => action !== "advance" || kind === "rollout");
  const buttons = offered.map(([action, label]) => {
    const button = html("button", action, label);
    button.onclick = () => show({ name, action });
    return button;
  });
  const phase = phases.at(-1);
  const changes = state.history.slice(-3).reverse();
  return html("article", "card experiment",
    html("div", "heading",
      html("h2", "", name),
      html("span", `outcome ${state.status}`, state.status.replace("_", " ")),
      html("span", "quiet", `${kind} of ${pipelines.join(" and ")}, by ${unit}`),
      html("span", "actions", buttons),
    ),
    phase ? [preference(phase, pipelines), table(phase)] : html("p", "empty", "No search has taken part yet."),
    phase?.warnings.map((text) => html("p", "warning", text)),
    sampled < 1 && html("p", "quiet", `From a sample of ${percent(sampled)} of its users.`),
    changes.map(({ at, what }) => html("p", "quiet", `${new Date(1000 * at).toLocaleString()} · ${what}`)),
  );
}

function range({ low, high }, format, sign = "") {
  const signed = (value) => (value < 0 ? "−" : sign) + format(Math.abs(value));
  return low == null ? "too few users" : `${signed(low)} to ${signed(high)}`;
}

function preference({ preference: wins }, pipelines) {
  if (!wins) return null;
  const share = html("b", wins.verdict ?? "", percent(wins.value));
  return html("p", "verdict", `${pipelines[1]} won `, share, ` of the decided searches (${range(wins, percent)}).`);
}

function table({ variants }) {
  const headings = ["Variant", "Users", ...Object.values(METRICS).map(([label]) => label)];
  const rows = variants.map(({ label, share, users, metrics }) => {
    const cells = Object.entries(METRICS).map(([name, [, format]]) => {
      const measure = metrics[name];
      if (!measure) return html("td", "quiet", "–");
      const note = measure.change ? range(measure.change, format, "+") : range(measure, format);
      return html("td", measure.verdict ?? "", format(measure.value), html("small", "", note));
    });
    const named = html("th", "", label, html("small", "", `${Math.round(100 * share)}% of users`));
    return html("tr", "", named, html("td", "", users.toLocaleString()), cells);
  });
  const head = html("thead", "", html("tr", "", headings.map((text) => html("th", "", text))));
  return html("div", "scroll", html("table", "", head, html("tbody", "", rows)));
}
