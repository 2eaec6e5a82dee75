// Keeps the page fresh, says so when it is not, and handles what the reader does.

import { submit, takeKey, tell } from "./actions.js";
import { byId, element, show } from "./dom.js";
import { refreshHistory, showHistory } from "./history.js";
import { showMore, time } from "./parts.js";
import { showReport } from "./sections.js";

const REFRESH_MS = 5000;
const HISTORY_MS = 60_000;
const LATE_MS = 10_000; // without an answer, the page says that it is out of date
const GIVE_UP_MS = 120_000;
const filter = byId("filter");
const CHOICES = { filter: "", days: "30", by: "namespace" }; // the controls that the address keeps, and their defaults
let report = null;
let trouble = ""; // why the report is not fresh

function render() {
  const alerts = (report?.alerts ?? []).map((alert) => `${alert.message}${alert.since ? ` since ${time(alert.since)}` : ""}. ${alert.detail}`);
  if (trouble) alerts.unshift(`This page is out of date${report ? `, last updated ${time(report.at)}` : ""}: ${trouble}.`);
  show("alert", alerts.map((text) => element("p", text)));
  if (report) showReport(report, filter.value);
}

async function refresh() {
  const late = setTimeout(() => {
    trouble ||= "the dashboard or the cluster does not answer";
    render();
  }, LATE_MS);
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.ok) [report, trouble] = [await response.json(), ""];
    else trouble = await response.text();
  } catch {
    trouble = "the dashboard does not answer";
  }
  clearTimeout(late);
  render();
}

async function keepFresh() {
  await refresh().catch(reportError);
  setTimeout(keepFresh, REFRESH_MS);
}

function choose(remember) {
  const chosen = Object.keys(CHOICES).map((id) => [id, byId(id).value]).filter(([id, value]) => value !== CHOICES[id]);
  history[remember](null, "", chosen.length ? `?${new URLSearchParams(chosen)}` : location.pathname);
  render();
}

function followAddress() {
  takeKey();
  for (const [id, usual] of Object.entries(CHOICES)) {
    byId(id).value = new URLSearchParams(location.search).get(id) ?? usual;
    byId(id).value ||= usual; // not one of its options
  }
  render();
  refreshHistory();
}

let typing;
filter.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(choose, 120, "replaceState");
});

document.addEventListener("change", (event) => {
  if (!event.target.matches("select")) return;
  choose("replaceState");
  refreshHistory();
});

document.addEventListener("click", (event) => {
  const data = event.target.dataset;
  if (data.filter && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    filter.value = data.filter;
    choose("pushState");
  } else if (data.more) {
    showMore(data.more);
    showHistory();
    render();
  } else if (data.copy) {
    navigator.clipboard.writeText(data.copy).then(() => tell("Copied."), () => tell("The browser refuses to copy.", "failed"));
  } else if ("dismiss" in data) tell("");
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  await submit(event.target);
  await refresh();
});

addEventListener("popstate", followAddress);
followAddress();
keepFresh();
setInterval(refreshHistory, HISTORY_MS);
