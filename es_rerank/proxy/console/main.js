import { compare, setUp } from "./compare.js";
import { byId } from "./dom.js";
import { showExperiments } from "./experiments.js";
import { watch } from "./live.js";

// A link may bring values in its fragment, which a browser does not send. They are wiped at once.
const given = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname);
for (const name of ["token", "index", "query"]) byId(name).value = given.get(name) ?? "";

function open(view) {
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.view === view);
    byId(button.dataset.view).hidden = button.dataset.view !== view;
  }
  if (view === "experiments") showExperiments();
}

for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => open(button.dataset.view);
}
byId("ask").onsubmit = (event) => {
  event.preventDefault();
  compare();
};
byId("pipeline").onchange = () => byId("query").value && compare();
byId("authorization").onchange = setUp;
byId("token").onchange = showExperiments;

open("compare");
watch();
await setUp();
if (byId("query").value) compare();
