// Building the page. Text only ever becomes text nodes, so a document cannot bring markup in.

export const byId = (id) => document.getElementById(id);

export function html(tag, className = "", ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

export function legend(names) {
  const entry = (name, at) => html("span", "", html("i", `swatch tone${at}`), name);
  return html("div", "legend", names.map(entry));
}

// Resolves to the JSON and the headers. Rejects with the reason that the server gave.
export async function ask(path, { body, headers = {} } = {}) {
  const given = Object.fromEntries(Object.entries(headers).filter(([, value]) => value));
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: body ? { ...given, "Content-Type": "application/json" } : given,
  });
  const json = await response.json().catch(() => ({}));
  if (!response.ok) {
    throw new Error(json.error?.root_cause?.[0]?.reason ?? `The answer was a ${response.status}.`);
  }
  return { json, headers: response.headers };
}
