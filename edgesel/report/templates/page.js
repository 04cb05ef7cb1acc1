const all = (selector) => document.querySelectorAll(selector);

function pick(id) {
  for (const part of all("[data-of]")) part.hidden = part.dataset.of !== id;
  for (const control of all("[data-pick]")) control.classList.toggle("picked", control.dataset.pick === id);
}
for (const control of all("[data-pick]")) control.onclick = () => pick(control.dataset.pick);
pick(document.querySelector("article:not([hidden])")?.dataset.of);

for (const button of all("[data-view]")) {
  button.onclick = () => {
    for (const other of all("[data-view]")) other.setAttribute("aria-pressed", other === button);
    for (const chart of all("[data-chart]")) chart.hidden = chart.dataset.chart !== button.dataset.view;
  };
}

for (const button of all(".command button")) {
  button.onclick = async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code); // stays selected where the clipboard is refused
    await navigator.clipboard?.writeText(code.textContent).catch(() => {});
  };
}

const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);
const folder = document.querySelector("#folder");
if (folder) {
  folder.oninput = () => {
    for (const part of all(".folder")) part.textContent = quoted(folder.value);
  };
  if ("followsPage" in folder.dataset && location.protocol === "file:") {
    const path = location.pathname.replace(/\/[^/]*$/, "").replace(/^\/(?=\w:)/, "");
    folder.value = decodeURIComponent(path.replace(/%(?![0-9a-f]{2})/gi, "%25"));
    folder.oninput();
  }
}
