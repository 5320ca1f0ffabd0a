"use strict";

const COLORS = {
  now: "#2b66c3", before: "#b4bcc9", bad: "#b3261e", good: "#1a7340", mark: "#8f5a00", faint: "#616c7c", grid: "#eef0f4",
};
const MEASURES = ["count", "error", "memory"];

async function loadData() {
  const bytes = Uint8Array.from(atob(document.getElementById("data").textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Plotly reads its labels as a kind of HTML.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const percent = (change) => `${change > 0 ? "+" : ""}${(100 * change).toFixed(2)}%`;

function figure(parent, title) {
  const frame = add(parent, "figure");
  const caption = add(frame, "figcaption");
  add(caption, "span", title);
  return { caption, area: add(frame, "div") };
}

function plot(area, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: COLORS.grid, zeroline: false, automargin: true };
  const common = {
    height: 230,
    margin: { l: 10, r: 10, t: 18, b: 10 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: COLORS.faint },
    showlegend: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
  Plotly.react(area, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
}

function level(value, label, color, dash) {
  return {
    type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, layer: "below",
    line: { color, dash, width: 1 },
    label: { text: `  ${label}`, textposition: "start", font: { color, size: 11 } },
  };
}

function drawTrend(area, data, test, measure) {
  const runs = test.nights.map((night) => data.runs[night]);
  const bad = new Set(test.bad);
  const unit = plain({ count: test.unit, error: test.errorUnit, memory: "bytes" }[measure]);
  const reference = test.reference?.[measure] ?? null;
  const levels = reference === null ? [] : [level(reference, data.against, COLORS.faint, "dot")];
  if (measure === "count" && reference !== null && test.limit !== null) {
    levels.push(level(reference * (1 + test.limit), "limit", COLORS.bad, "dash"));
  }
  const values = [...test[measure], ...levels.map((line) => line.y0)].filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = (high - low) * 0.15 || Math.abs(high) * 0.01 || 1;
  const stride = Math.ceil(runs.length / 6);
  const ticks = test.nights.filter((_, index) => (runs.length - 1 - index) % stride === 0);
  const marks = measure === "count" ? test.marks.slice(-4) : [];
  const trace = {
    x: test.nights,
    y: test[measure],
    text: runs.map(([number, started, commit]) => plain(`run ${number}, ${started.replace("T", " ")} ${commit}`)),
    hovertemplate: `%{y:${measure === "error" ? ".3g" : ","}} ${unit}<br>%{text}<extra></extra>`,
    mode: "lines+markers",
    line: { color: COLORS.now, width: 1.5 },
    marker: {
      color: runs.map((_, index) => (bad.has(index) ? COLORS.bad : COLORS.now)),
      size: runs.map((_, index) => (bad.has(index) ? 9 : runs.length > 90 ? 1 : 5)),
      opacity: 1,
      line: { width: 0 },
    },
  };
  plot(area, [trace], {
    shapes: [
      ...levels,
      ...marks.map(([night]) => ({
        type: "line", yref: "paper", y0: 0, y1: 1, x0: night, x1: night, layer: "below",
        line: { color: COLORS.mark, width: 1, dash: "dot" },
      })),
    ],
    annotations: marks.map(([night, kind, change]) => ({
      x: night, y: 1, yref: "paper", yanchor: "bottom", showarrow: false,
      xanchor: night > test.nights[runs.length >> 1] ? "right" : "left",
      text: `${kind} ${percent(change)}`, font: { color: COLORS.mark },
    })),
    xaxis: {
      showgrid: false,
      tickvals: ticks,
      ticktext: ticks.map((night) => `run ${data.runs[night][0]}<br>${plain(data.runs[night][1].slice(0, 10))}`),
    },
    yaxis: { title: { text: unit }, range: [low - room, high + room], exponentformat: measure === "error" ? "e" : "SI" },
  });
}

const PLOTS = {
  trend(parent, data, test) {
    const measures = MEASURES.filter((measure) => test[measure].some((value) => value !== null));
    if (!measures.length) return;
    const { caption, area } = figure(parent, "Trend");
    const buttons = measures.map((measure) => add(caption, "button", measure));
    const choose = (measure) => {
      for (const button of buttons) button.setAttribute("aria-pressed", button.textContent === measure);
      drawTrend(area, data, test, measure);
    };
    for (const button of buttons) button.addEventListener("click", () => choose(button.textContent));
    return () => choose(measures.find((measure) => measure === parent.dataset.measure) ?? measures[0]);
  },

  operators(parent, data, test) {
    if (!test.operators.length) return;
    const more = test.operatorsLeftOut ? ` (and ${test.operatorsLeftOut} more)` : "";
    const { area } = figure(parent, `Operators${more}`);
    const rows = test.operators.map((_, index) => index);
    const changes = test.operators.map(([, before, now]) => (before && now ? now / before - 1 : 0));
    const bars = (column, name, color) => ({
      type: "bar", orientation: "h", name, y: rows, marker: { color },
      x: test.operators.map((operator) => operator[column]),
      customdata: test.operators.map(([label]) => plain(label)),
      hovertemplate: `%{customdata}<br>%{x:,} ${plain(test.unit)}<extra>${name}</extra>`,
    });
    const compared = test.operators.some(([, before]) => before !== null);
    const now = {
      ...bars(2, "this run", COLORS.now),
      text: changes.map((change) => (Math.abs(change) >= 0.0005 ? `<b>${percent(change)}</b>` : "")),
      textposition: "outside", cliponaxis: false, constraintext: "none",
      textfont: { size: 11, color: changes.map((change) => (!test.moved ? COLORS.faint : change > 0 ? COLORS.bad : COLORS.good)) },
    };
    const shorten = (label) => (label.length > 56 ? `${label.slice(0, 55)}…` : label);
    return () => plot(area, compared ? [bars(1, data.against, COLORS.before), now] : [now], {
      height: Math.max(rows.length > 3 ? 230 : 150, 70 + 20 * rows.length),
      margin: { l: 10, r: 56, t: 18, b: 10 },
      showlegend: compared,
      legend: { x: 1, xanchor: "right", y: 0, yanchor: "bottom" },
      xaxis: { title: { text: plain(test.unit) }, exponentformat: "SI" },
      yaxis: {
        autorange: "reversed", showgrid: false, tickvals: rows, ticklabelstandoff: 4,
        ticktext: test.operators.map(([label]) => plain(shorten(label))),
      },
    });
  },

  profile(parent, data, test) {
    if (!test.profile.length) return;
    const { area } = figure(parent, "Error along the worst output");
    // An infinite error has no height of its own, so it takes the plot's.
    const top = Math.max(0, ...test.profile) * 1.1 || 1;
    const trace = {
      type: "bar",
      y: test.profile.map((value) => value ?? top),
      customdata: test.profile.map((value) => value ?? "not finite"),
      marker: { color: test.profile.map((value) => (value === null ? "#1c2430" : COLORS.bad)) },
      hovertemplate: "%{x}: %{customdata}<extra></extra>",
    };
    const across = test.profile.length < 256 ? "element" : "256 groups of elements, the largest of each";
    return () => plot(area, [trace], {
      xaxis: { title: { text: across }, showgrid: false },
      yaxis: { title: { text: plain(test.errorUnit === "abs" ? "absolute error" : test.errorUnit) }, exponentformat: "e" },
    });
  },
};

function drawPlots(parent, data, test) {
  if (parent.childElementCount) return;
  // Every figure takes its place before any is drawn, so that each knows its width.
  const drawings = parent.dataset.plots.split(" ").map((kind) => PLOTS[kind](parent, data, test));
  for (const draw of drawings) draw?.();
}

function closeDetail(row) {
  if (row.getAttribute("aria-expanded") !== "true") return false;
  row.nextElementSibling.querySelectorAll(".js-plotly-plot").forEach((area) => Plotly.purge(area));
  row.nextElementSibling.remove();
  row.setAttribute("aria-expanded", false);
  return true;
}

function toggleDetail(row, data) {
  if (closeDetail(row)) return;
  const test = data.tests[row.dataset.test];
  const detail = Object.assign(document.createElement("tr"), { className: "detail" });
  const cell = Object.assign(add(detail, "td"), { colSpan: row.cells.length });
  row.after(detail);
  row.setAttribute("aria-expanded", true);
  const plots = add(cell, "div", "", "plots");
  plots.dataset.plots = "trend operators profile";
  const facts = add(cell, "dl");
  for (const [name, value] of [...test.notes.map((note) => ["Comparison", note]), ...test.facts]) {
    add(facts, "dt", name);
    add(facts, "dd", value);
  }
  for (const text of [test.message, test.log]) if (text) add(cell, "pre", text);
  drawPlots(plots, data, test);
  plots.scrollIntoView({ block: "nearest" });
}

function onActivate(element, action) {
  element.addEventListener("click", action);
  element.addEventListener("keydown", (event) => event.key === "Enter" && action());
}

function sortKey(cell) {
  const { value } = cell.dataset;
  if (value === undefined) return cell.textContent.trim() || null;
  return value === "" ? null : Number(value.replace("inf", "Infinity"));
}

function makeSortable(table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    onActivate(heading, () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      [...body.rows].forEach(closeDetail);
      const keyed = [...body.rows].map((row) => [sortKey(row.cells[column]), row]);
      keyed.sort(([a], [b]) => {
        if (a === null || b === null) return (a === null) - (b === null);
        return sign * (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
      });
      body.append(...keyed.map(([, row]) => row));
    });
  });
}

function makeFilterable(data) {
  const [search, verdict, flow, shown] = ["search", "verdict", "flow", "shown"].map((id) => document.getElementById(id));
  const rows = [...document.querySelectorAll("#tests tr[data-test]")].map((row) => ({
    row,
    flow: row.cells[2].textContent,
    verdict: row.cells[3].textContent,
    words: [row.cells[0].textContent, row.cells[1].textContent, ...data.tests[row.dataset.test].operators.map(([label]) => label)]
      .join(" ").toLowerCase(),
  }));
  for (const menu of [verdict, flow]) {
    for (const value of [...new Set(rows.map((each) => each[menu.id]))].sort()) if (value) add(menu, "option", value);
  }
  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const each of rows) {
      const wanted = words.every((word) => each.words.includes(word))
        && [verdict, flow].every((menu) => !menu.value || menu.value === each[menu.id]);
      if (!wanted) closeDetail(each.row);
      each.row.hidden = !wanted;
    }
    shown.textContent = `${rows.filter((each) => !each.row.hidden).length} of ${rows.length}`;
  };
  for (const control of [search, verdict, flow]) control.addEventListener("input", filter);
  filter();
}

loadData().then((data) => {
  document.querySelectorAll("table.sortable").forEach(makeSortable);
  makeFilterable(data);
  for (const row of document.querySelectorAll("tr[data-test]")) onActivate(row, () => toggleDetail(row, data));
  for (const card of document.querySelectorAll("details[data-test]")) {
    const plots = card.querySelector(".plots");
    const draw = () => card.open && plots && drawPlots(plots, data, data.tests[card.dataset.test]);
    card.addEventListener("toggle", draw);
    draw();
  }
  document.body.dataset.ready = "true";
});
