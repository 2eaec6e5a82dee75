// GPU-hours by day, and by payer with their cost. The ledger changes slowly, so it has its own refresh.

import { byId, element, show } from "./dom.js";
import { labelled, note, showTable } from "./parts.js";

const DAY_MS = 86_400_000;
// Unlike the ledger's figures, these do not overlap.
const BANDS = [
  ["busy", "worked", (hours) => hours.busy - hours.underused],
  ["underused", "underused", (hours) => hours.underused],
  ["idle", "idle", (hours) => hours.idle],
  ["unknown", "starting or unknown", (hours) => hours.starting + hours.unknown],
];
let history = { sentences: ["Loading…"] };

const amount = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const query = () => String(new URLSearchParams({ days: byId("days").value, by: byId("by").value }));

export async function refreshHistory() {
  const asked = query();
  let answer;
  try {
    const response = await fetch(`history.json?${asked}`, { signal: AbortSignal.timeout(60_000) });
    answer = response.ok ? await response.json() : { sentences: [`History is unknown: ${await response.text()}.`] };
  } catch {
    answer = { sentences: ["History is unknown: the dashboard does not answer."] };
  }
  if (asked === query()) history = answer;
  showHistory();
}

export function showHistory() {
  const { sentences, statement } = history;
  show("history", element("p", sentences.join(" ")), statement ? plot(statement) : null);
  if (!statement) return show("costs");
  const hours = (key) => (line) => amount(line.hours[key]);
  const costs = {
    [`Cost, ${statement.currency}`]: (line) => amount(line.cost.held),
    [`Wasted, ${statement.currency}`]: (line) => amount(line.cost.idle + line.cost.underused),
  };
  showTable("costs", statement.rows, (line) => line.name, {
    Name: (line) => element("span.name", line.name),
    "GPU-hours": hours("held"),
    Idle: hours("idle"),
    Underused: hours("underused"),
    Won: hours("won"),
    Reclaims: (line) => String(line.reclaims),
    ...(statement.currency === null ? {} : costs),
  }, "No GPUs were held.");
}

function plot({ days, firstDay, lastDay }) {
  const byDate = new Map(days.map((day) => [day.name, day.hours]));
  const most = Math.max(0, ...days.map((day) => day.hours.held));
  const columns = [];
  for (let at = Date.parse(firstDay); at <= Date.parse(lastDay); at += DAY_MS) {
    const date = new Date(at).toISOString().slice(0, 10);
    const hours = byDate.get(date);
    const text = `${date}: ${hours ? BANDS.map(([, name, of]) => `${amount(of(hours))} ${name}`).join(", ") : "not observed"}`;
    const bands = hours ? BANDS.map(([state, , of]) => element(`div.${state}`, { style: `height: ${(100 * of(hours)) / (most || 1)}%` })) : [];
    columns.push(element(hours ? "div.day" : "div.day.reserved", { title: text, role: "img", "aria-label": text }, bands));
  }
  const axis = element("div.axis.note", [...new Set([firstDay, lastDay])].map((date) => element("span", date)));
  const legend = [...BANDS.map(([state, name]) => labelled(state, name)), labelled("reserved", "not observed")];
  return [
    note(`GPU-hours by day. The highest is ${amount(most)}.`),
    element("div", { style: `max-width: ${6 * columns.length}rem` }, element("div.plot", columns), axis),
    element("div.legend", legend),
  ];
}
