// What every page needs. Its own scripts follow this one in the same element.
"use strict";

const byId = (id) => document.getElementById(id);
const redraws = new Map();

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Plotly reads its labels as a kind of HTML.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const percent = (change) => `${change > 0 ? "+" : ""}${(100 * change).toFixed(2)}%`;
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function figure(parent, title) {
  const frame = add(parent, "figure");
  const caption = add(frame, "figcaption");
  add(caption, "span", title);
  return { caption, area: add(frame, "div") };
}

function plot(area, traces, { xaxis, yaxis, ...layout }) {
  // Without dragging and zooming, a swipe scrolls the page.
  const axis = { gridcolor: color("grid"), zeroline: false, automargin: true, fixedrange: true };
  const common = {
    height: 230,
    margin: { l: 10, r: 10, t: 18, b: 10 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: color("faint") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
  Plotly.react(area, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
}

// Copies the text of the element before the button.
async function copy(button) {
  const code = button.previousElementSibling;
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  }
  setTimeout(() => { button.textContent = label; }, 2000);
}

function unpack(id) {
  const bytes = Uint8Array.from(atob(byId(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function start(show) {
  const [text, plotly] = await Promise.all([unpack("data"), unpack("plotly")]);
  add(document.body, "script", plotly);
  show(JSON.parse(text));
  document.body.dataset.ready = "true";
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraws.forEach((draw) => draw()));
