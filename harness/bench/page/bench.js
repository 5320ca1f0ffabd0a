// Curves and heat maps of each grid.

const TONES = ["now", "warn", "good", "ink", "bad", "faint"];
const DASHES = ["solid", "dash", "dot"];
const MOST_LINES_OF_A_FLOW = 6;
const SMALLEST_LABELLED_CELL = 34;

const rounded = (value) => (value < 100 ? value.toPrecision(3) : Math.round(value).toLocaleString("en"));
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

// What can be drawn, the most telling first. Each gives a point's value, or null.
function measuresOf(map) {
  const points = map.series.flatMap((series) => series.points);
  const work = [...new Set(points.map((point) => point.workUnit).filter(Boolean))].join(" or ");
  const all = [
    { name: "new / old", of: (point) => point.ratio, isRatio: true },
    { name: `${map.unit} for each ${work}`, of: (point) => point.cost },
    { name: map.unit, of: (point) => point.count },
  ].filter((measure) => points.some(measure.of));
  return all.length ? all : [{ name: "engine", of: () => null }];
}

function describe(map, point) {
  const lines = [map.axes.map((axis, index) => `${axis.name}=${axis.labels[point.at[index]]}`).join(", ")];
  if (point.count !== null) lines.push(`${point.count.toLocaleString("en")} ${map.unit}`);
  if (point.cost) lines.push(`${rounded(point.cost)} for each ${point.workUnit}`);
  if (point.ratio) lines.push(`was ${point.old.toLocaleString("en")}: ${percent(point.ratio - 1)}${point.hasMoved ? "" : ", no change"}`);
  if (point.status !== "ok") lines.push(point.status);
  lines.push(...point.changes, point.engine, point.function, ...(point.cliff.match(/\S.{0,60}(?=\s|$)|\S+/g) ?? []));
  return lines.filter(Boolean).map(plain).join("<br>");
}

function cliffMarks(map, points, x, y, along) {
  return {
    name: "cliff", mode: "markers", x: points.map(x), y: points.map(y),
    text: points.map((point) => describe(map, point)), hovertemplate: "%{text}<extra></extra>",
    marker: { symbol: "circle-open", size: 13, color: color("bad"), line: { width: 2 }, opacity: points.map((point) => (point.cliffAlong === along ? 1 : 0.2)) },
  };
}

function axisByPosition({ name, labels }) {
  const stride = Math.ceil(labels.length / 32);
  const tickvals = labels.map((_, index) => index).filter((index) => index % stride === 0);
  return { title: { text: plain(name) }, tickvals, ticktext: tickvals.map((index) => plain(labels[index])), showgrid: false };
}

function drawCurves(area, map, view) {
  const { along, across, measure } = view;
  const { numbers } = map.axes[along];
  const x = (point) => (numbers ? numbers[point.at[along]] : point.at[along]);
  const labels = across < 0 ? [""] : map.axes[across].labels;
  const stride = Math.ceil(labels.length / MOST_LINES_OF_A_FLOW);
  const levels = labels.map((_, index) => index).filter((index) => index % stride === 0);
  const drawn = [];
  const traces = map.series.flatMap((series, flow) => levels.map((level, line) => {
    const points = series.points
      .filter((point) => view.shows(point) && (across < 0 || point.at[across] === level))
      .sort((a, b) => a.at[along] - b.at[along]);
    drawn.push(...points);
    const several = map.series.length > 1;
    const names = [several || across < 0 ? series.label : "", across < 0 ? "" : `${map.axes[across].name}=${labels[level]}`];
    return {
      name: plain(names.filter(Boolean).join(", ")),
      x: points.map(x), y: points.map(measure.of),
      text: points.map((point) => describe(map, point)), hovertemplate: "%{text}<extra></extra>",
      mode: numbers ? "lines+markers" : "markers", marker: { size: numbers ? 5 : 8 },
      line: { color: color(TONES[(several ? flow : line) % TONES.length]), width: 1.5, dash: DASHES[several ? line % DASHES.length : 0] },
    };
  }));
  const values = drawn.map(measure.of).filter(Boolean);
  const isWide = !measure.isRatio && Math.max(...values) > 8 * Math.min(...values);
  const cliffs = drawn.filter((point) => point.cliff && measure.of(point));
  plot(area, [...traces, cliffMarks(map, cliffs, x, measure.of, along)], {
    height: 320, showlegend: true, legend: { orientation: "h", y: 1, yanchor: "bottom" }, hovermode: "closest",
    xaxis: numbers ? { title: { text: plain(map.axes[along].name) } } : axisByPosition(map.axes[along]),
    yaxis: { title: { text: plain(measure.name) }, type: isWide ? "log" : "linear", exponentformat: "SI" },
  });
}

function drawHeatMap(area, map, series, view) {
  const { along, across, measure } = view;
  const rows = across < 0 ? { name: "", labels: [""] } : map.axes[across];
  const columns = map.axes[along];
  const [x, y] = [(point) => point.at[along], (point) => point.at[across] ?? 0];
  const points = series.points.filter(view.shows);
  const cells = (value) => {
    const table = rows.labels.map(() => columns.labels.map(() => null));
    for (const point of points) table[y(point)][x(point)] = value(point);
    return table;
  };
  // On a logarithmic scale, twice and half are equally far from no change.
  const shade = (point) => {
    if (!measure.of(point)) return null;
    return measure.isRatio && !point.hasMoved ? 0 : Math.log(measure.of(point));
  };
  const reach = Math.max(0.01, ...points.map((point) => Math.abs(shade(point))));
  const scale = measure.isRatio
    ? { zmin: -1.6 * reach, zmax: 1.6 * reach, colorscale: [[0, color("good")], [0.5, color("paper")], [1, color("bad")]] }
    : { colorscale: [[0, color("chosen")], [1, color("heat")]] };
  const label = (point) => {
    const value = measure.of(point);
    if (!value) return point.engine || point.status;
    if (!measure.isRatio) return short(value);
    return point.hasMoved ? `${value > 1 ? "+" : "−"}${short(Math.abs(100 * (value - 1)).toPrecision(2))}%` : "=";
  };
  const hasRoom = (area.clientWidth - 60) / columns.labels.length >= SMALLEST_LABELLED_CELL;
  const grid = {
    type: "heatmap", xgap: 1, ygap: 1, showscale: false, hoverongaps: false,
    x: columns.labels.map((_, index) => index), y: rows.labels.map((_, index) => index),
    customdata: cells((point) => describe(map, point)), hovertemplate: "%{customdata}<extra></extra>",
    texttemplate: hasRoom ? "%{text}" : "", textfont: { size: 10, color: color("ink") },
  };
  const tone = (point) => (point.isWrong ? 3 : !point.engine ? 0 : point.engine.includes("portable") ? 2 : 1);
  const labels = (wanted) => cells((point) => (wanted(point) ? plain(label(point)) : "")).map((row) => row.map((text) => text ?? ""));
  const uncounted = {
    z: cells((point) => (measure.of(point) ? null : tone(point))), zmin: 0, zmax: 3,
    text: labels((point) => !measure.of(point)),
    colorscale: ["head", "good-tint", "warn-tint", "bad-tint"].map((name, index) => [index / 3, color(name)]),
  };
  const counted = { z: cells(shade), text: labels(measure.of) };
  plot(area, [{ ...grid, ...scale, ...counted }, { ...grid, ...uncounted }], {
    height: Math.min(640, 70 + 34 * rows.labels.length),
    margin: { l: 10, r: 10, t: 6, b: 10 },
    shapes: points.filter((point) => point.cliff).map((point) => ({
      type: "rect", x0: x(point) - 0.46, x1: x(point) + 0.46, y0: y(point) - 0.45, y1: y(point) + 0.45,
      line: { color: color("bad"), ...(point.cliffAlong === along ? { width: 2 } : { width: 1, dash: "dot" }) },
    })),
    xaxis: axisByPosition(columns),
    yaxis: axisByPosition(rows),
  });
}

function select(parent, title, options, chosen, choose) {
  const control = add(add(parent, "label", `${title} `), "select");
  control.setAttribute("aria-label", title);
  for (const [value, text] of options) add(control, "option", text).value = value;
  control.value = chosen;
  control.addEventListener("change", () => {
    choose(Number(control.value));
    [...parent.querySelectorAll("select")].find((each) => each.ariaLabel === title)?.focus();
  });
}

function showMap(section, map) {
  const [controls, plots] = [section.querySelector(".filters"), section.querySelector(".plots")];
  const measures = measuresOf(map);
  const longest = [...map.axes.keys()].sort((a, b) => map.axes[b].labels.length - map.axes[a].labels.length);
  const varying = longest.filter((index, place) => !place || map.axes[index].labels.length > 1);
  const view = {
    along: varying[0], across: varying[1] ?? -1, measure: measures[0],
    held: [...map.series[0].points[0].at],
    shows: (point) => point.at.every((at, index) => [view.along, view.across].includes(index) || at === view.held[index]),
  };
  const changing = (change) => (value) => {
    change(value);
    draw();
  };

  function drawControls() {
    controls.replaceChildren();
    const named = varying.map((index) => [index, map.axes[index].name]);
    select(controls, "Show", measures.map(({ name }, index) => [index, name]), measures.indexOf(view.measure), changing((index) => { view.measure = measures[index]; }));
    select(controls, "along", named, view.along, changing((index) => {
      if (index === view.across) view.across = view.along;
      view.along = index;
    }));
    const others = [...named.filter(([index]) => index !== view.along), [-1, "nothing"]];
    if (others.length > 1) select(controls, "and", others, view.across, changing((index) => { view.across = index; }));
    map.axes.forEach((axis, index) => {
      if ([view.along, view.across].includes(index)) return;
      select(controls, `at ${axis.name}`, [...axis.labels.entries()], view.held[index], changing((at) => { view.held[index] = at; }));
    });
  }

  function draw() {
    drawControls();
    plots.querySelectorAll(".js-plotly-plot").forEach((area) => Plotly.purge(area));
    plots.replaceChildren();
    // Every figure takes its place before any is drawn, so that each knows its width.
    const curves = measures[0].name === "engine" ? null : figure(plots, `Along ${map.axes[view.along].name}`).area;
    const heatMaps = map.series.map((series) => {
      const { caption, area } = figure(plots, `${series.label}: ${view.measure.name}`);
      add(caption, "small", `a red frame is a cliff along ${map.axes[view.along].name}, a dotted one along another axis`);
      return area;
    });
    if (curves) drawCurves(curves, map, view);
    heatMaps.forEach((area, index) => drawHeatMap(area, map, map.series[index], view));
  }

  redraws.set(section, draw);
  draw();
}

start((maps) => {
  for (const section of document.querySelectorAll("[data-map]")) showMap(section, maps[section.dataset.map]);
});
