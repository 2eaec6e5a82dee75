// Keeping and restoring: the command to copy, and the form that does the same.

import { element, show } from "./dom.js";

// The key comes in the fragment, which no request carries. Unlike a cookie, this storage is not shared with other ports.
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  sessionStorage.setItem("key", key);
  history.replaceState(null, "", location.pathname + location.search);
}

export const mayAct = () => sessionStorage.getItem("key") !== null;

function controls(row, command, fields, ...inputs) {
  const hidden = Object.entries({ ...fields, namespace: row.namespace }).map(([name, value]) => element("input", { type: "hidden", name, value }));
  const copy = element("button", { type: "button", "data-copy": command, "aria-label": `Copy the command for ${row.workload}` }, "Copy");
  return element("form.controls", element("code", command), copy, mayAct() ? [...hidden, ...inputs] : null);
}

export function keepControls(row) {
  const [target, value] = row.keepCommand.split(" ").slice(-2);
  const duration = element("input", { name: "duration", value, size: 4, required: "", "aria-label": `How long to keep ${row.workload}` });
  return controls(row, row.keepCommand, { action: "extend", target }, element("span.keep", element("button.act", "Keep for"), duration));
}

export const restoreControls = (row) =>
  controls(row, row.restoreCommand, { action: "restore", target: row.workload }, element("button.act", "Restore"));

export function tell(text, kind = "done") {
  show("result", text ? element(`p.${kind}`, text, " ", element("button", { "data-dismiss": "" }, "Close")) : null);
}

export async function submit(form) {
  const fields = Object.fromEntries(new FormData(form));
  const request = { method: "POST", headers: { "X-Dashboard-Key": sessionStorage.getItem("key") }, body: JSON.stringify(fields) };
  tell(`Asking the cluster about ${fields.target}…`);
  try {
    const response = await fetch("actions", request);
    const text = await response.text();
    if (response.ok) tell(text);
    else tell(`Cannot ${fields.action} ${fields.target}: ${text}`, "failed");
  } catch {
    tell(`The dashboard did not answer, so what became of ${fields.target} is unknown.`, "failed");
  }
}
