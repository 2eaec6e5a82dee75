// Everything from the cluster goes into the page as text nodes and title properties, never as markup.
"use strict";

const REFRESH_MS = 5000;
const MAX_ROWS = 50;
const MAX_CARDS = 64; // drawn for one node
const STATES = ["warned", "idle", "unknown", "starting", "busy", "unjudged"];
let report = null;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const isIdle = (pod) => pod.state === "idle" || pod.state === "warned";

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function grouped(rows, key) {
  const groups = new Map();
  for (const row of rows) groups.get(row[key])?.push(row) ?? groups.set(row[key], [row]);
  return groups;
}

function relative(instant) {
  const seconds = (Date.parse(instant) - Date.parse(report.at)) / 1000;
  const size = Math.abs(seconds);
  const [unit, length] = size < 120 ? ["s", 1] : size < 7200 ? ["min", 60] : size < 172800 ? ["h", 3600] : ["d", 86400];
  const text = `${Math.round(size / length)} ${unit}`;
  return seconds > 0 ? `in ${text}` : `${text} ago`;
}

const labelled = (state, text) => element("span", "", element("i", `swatch ${state}`), text);
const verdict = (pod) => labelled(pod.state, pod.verdict ?? "not judged");

function showTable(id, header, rows, cellsOf, whenEmpty) {
  if (!rows.length) return byId(id).replaceChildren(element("p", "note", whenEmpty));
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell ?? "–")));
  const lines = rows.slice(0, MAX_ROWS).map((row) => Object.assign(line("td", cellsOf(row)), { title: row.message ?? "" }));
  const more = rows.length > MAX_ROWS ? `${number(rows.length - MAX_ROWS)} more: narrow the filter to see them.` : "";
  byId(id).replaceChildren(element("table", "", line("th", header), ...lines), element("p", "note", more));
}

// Holders fill a node's cards in turn. Which physical card each has is not known here.
function drawNode(node, pods, shown) {
  const parts = pods.map((pod) => ({
    size: pod.gpus,
    className: pod.state + (shown.has(pod) ? "" : " dimmed"),
    title: `${pod.namespace}/${pod.name} (${pod.owner}): ${pod.verdict ?? "not judged"}`,
  }));
  parts.push({ size: node.available, className: "", title: "free" });
  parts.push({ size: node.reserved, className: "reserved", title: "reserved" });
  const cards = [];
  let room = 0;
  for (const { size, className, title } of parts) {
    for (let left = size; left > 1e-3 && cards.length <= MAX_CARDS; ) {
      if (room < 1e-3) {
        cards.push(element("span", "card"));
        room = 1;
      }
      const share = Math.min(left, room);
      const slice = share === 1 ? cards.at(-1) : cards.at(-1).appendChild(element("span"));
      slice.className += ` ${className}`;
      slice.title = title;
      if (share < 1) slice.style.width = `${100 * share}%`;
      left -= share;
      room -= share;
    }
  }
  const name = element("button", "", node.name, element("span", "note", ` ${node.type}`));
  name.title = `${node.name}: ${node.type}`;
  name.onclick = () => {
    byId("filter").value = node.name;
    render();
  };
  return element("div", "node", name, element("div", "cards", ...cards));
}

function showMap(matches, pods) {
  const shown = new Set(pods);
  const held = grouped(report.pods, "node");
  const nodes = report.nodes.filter((node) => matches(node.name, node.type) || held.get(node.name)?.some((pod) => shown.has(pod)));
  byId("map").replaceChildren(...nodes.map((node) => drawNode(node, held.get(node.name) ?? [], shown)));
  const states = STATES.filter((state) => state !== "unjudged" || report.pods.some((pod) => pod.state === state));
  byId("legend").replaceChildren(...[...states, "free", "reserved"].map((state) => labelled(state, state)));
}

function showTotals() {
  const totals = {
    GPUs: report.gpus.capacity,
    held: report.gpus.used,
    "held and idle": sum(report.pods.filter(isIdle), "gpus"),
    available: report.gpus.available,
    unschedulable: report.gpus.unschedulable,
    "waited for": sum(report.waiting, "gpus"),
  };
  const tile = ([name, value]) => element("div", "total", element("b", "", number(value)), element("span", "", name));
  byId("totals").replaceChildren(...Object.entries(totals).map(tile));
}

function render() {
  if (!report) return;
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = (...fields) => {
    const text = fields.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const models = new Map(report.nodes.map((node) => [node.name, node.type]));
  const podMatches = (p) => matches(`${p.namespace}/${p.name}`, p.workload, p.owner, p.node, models.get(p.node), p.verdict, p.state);
  const pods = report.pods.filter(podMatches).sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  showTotals();
  showMap(matches, pods);

  const due = pods.filter((pod) => pod.deadline).map((pod) => ({ ...pod, key: `${pod.namespace}/${pod.workload}` }));
  const deadlines = [...grouped(due, "key").values()].map((members) => ({ ...members[0], gpus: sum(members, "gpus") }));
  deadlines.sort((a, b) => a.deadline.localeCompare(b.deadline));
  showTable("deadlines", ["Workload", "GPUs", "Verdict", "Deadline"], deadlines,
    (row) => [row.key, number(row.gpus), verdict(row), relative(row.deadline)], "Nothing is due.");

  const owners = [...grouped(pods, "owner")].map(([name, own]) => (
    { name, held: sum(own, "gpus"), idle: sum(own.filter(isIdle), "gpus"), hours: sum(own, "idleGpuHours") }));
  owners.sort((a, b) => b.hours - a.hours || b.idle - a.idle);
  showTable("owners", ["Owner", "Held", "Idle", "Idle GPU-hours"], owners,
    (row) => [row.name, number(row.held), number(row.idle), number(row.hours)], "No GPUs are held.");

  const reclaims = report.reclaims.filter((row) => matches(`${row.namespace}/${row.workload}`, row.action, row.outcome));
  showTable("reclaims", ["Workload", "GPUs", "Action", "Outcome", "When"], reclaims,
    (row) => [`${row.namespace}/${row.workload}`, number(row.gpus), row.action, row.outcome, relative(row.at)], "None.");
  showTable("waiting", ["Pod", "Owner", "GPUs"], report.waiting.filter(podMatches),
    (pod) => [`${pod.namespace}/${pod.name}`, pod.owner, number(pod.gpus)], "No pod is waiting.");
  showTable("pods", ["Pod", "Owner", "Node", "GPUs", "Utilisation", "Verdict", "Idle since"], pods,
    (pod) => [`${pod.namespace}/${pod.name}`, pod.owner, pod.node, number(pod.gpus),
      pod.utilization === null ? null : `${pod.utilization}%`, verdict(pod), pod.idleSince && relative(pod.idleSince)],
    "No holder matches.");
}

function alertWith(text) {
  byId("alert").textContent = text;
  byId("alert").hidden = !text;
}

async function refresh() {
  try {
    const response = await fetch("status.json");
    if (!response.ok) throw new Error(await response.text());
    report = await response.json();
    byId("updated").textContent = `${report.mode} mode, as of ${new Date(report.at).toLocaleTimeString()}`;
    if (report.massIdleHoldSince) alertWith("Every reclaim is held: most busy workloads went quiet together.");
    else alertWith(report.reaperSeenAt ? "" : "There is no recent word from the reaper, so verdicts may be old.");
    render();
  } catch (error) {
    alertWith(`This page is out of date: ${error.message}`);
  }
  setTimeout(refresh, REFRESH_MS);
}

let typing;
byId("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(render, 120);
});
refresh();
