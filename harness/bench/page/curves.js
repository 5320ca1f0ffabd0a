// The curves: one for each row of a heat map, with none left out.

const TONES = ["now", "good", "warn", "ink"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "star"];
const MOST_IN_A_LEGEND = 12;
const MOST_MARKERS = 1500;
const PIXELS_OF_A_CHARACTER = 7;

// Few lines get the page's colours, and more a ramp in their order. Red is kept for cliffs.
function lineColor(index, count) {
  if (count <= TONES.length) return color(TONES[index]);
  return `hsl(${(285 - (240 * index) / (count - 1)).toFixed(1)}, 65%, ${index % 2 ? 40 : 52}%)`;
}

const titled = (name, isLog) => ({ text: plain(name) + (isLog ? " (log scale)" : "") });

// The ticks are at values of the grid, as many as there is room for.
function horizontalAxis({ name, labels, numbers }, width) {
  const places = numbers ?? [...labels.keys()];
  const isLog = Boolean(numbers) && numbers[0] > 0 && numbers.at(-1) > 8 * numbers[(numbers.length - 1) >> 1];
  const scaled = places.map((place) => (isLog ? Math.log10(place) : place));
  const span = scaled.at(-1) - scaled[0] || 1;
  const texts = labels.map((label) => (label.length > 16 ? `${label.slice(0, 15)}\u2026` : label));
  const ticks = [0];
  for (const index of labels.keys()) {
    const needed = PIXELS_OF_A_CHARACTER * ((texts[index].length + texts[ticks.at(-1)].length) / 2 + 2);
    if (index && (!numbers || ((scaled[index] - scaled[ticks.at(-1)]) / span) * (width - 90) >= needed)) ticks.push(index);
  }
  const xaxis = {
    title: titled(name, isLog),
    type: isLog ? "log" : "linear",
    range: [scaled[0] - span / 25, scaled.at(-1) + span / 25],
    tickvals: ticks.map((index) => places[index]),
    ticktext: ticks.map((index) => plain(texts[index])),
  };
  return { xaxis, places };
}

// It spans a tenth of its values at least, so that a tiny move looks tiny.
function verticalAxis(measure, values) {
  let [least, most] = extent(measure.isRatio ? [...values, 0.95, 1.05] : values);
  if (measure.isRatio) {
    const margin = (most - least) / 12;
    return { title: titled(measure.name), range: [least - margin - 1, most + margin - 1], tickformat: "+,~%", zeroline: true, zerolinecolor: color("faint") };
  }
  const isLog = most > 8 * least;
  if (isLog) [least, most] = [Math.log10(least), Math.log10(most)];
  const margin = isLog ? (most - least) / 12 : Math.max((most - least) / 12, most / 20);
  return { title: titled(measure.name, isLog), type: isLog ? "log" : "linear", range: [least - margin, most + margin], tickformat: ",~r", ...(isLog && { dtick: most - least > 3 ? 1 : "D2" }) };
}

// Each line has a name, a series and a row. Returns a function that marks the selected point.
function drawCurves(area, view, lines, choose) {
  const { map, along, across, measure } = view;
  const { xaxis, places } = horizontalAxis(map.axes[along], area.clientWidth);
  const height = (point) => (point && measure.of(point) ? measure.of(point) - (measure.isRatio ? 1 : 0) : null);
  const pointsOf = ({ series, row }) => places.map((_, column) => pointAt(series, placeOf(view, column, row)));
  const points = lines.map(pointsOf);
  const hasMarkers = places.length * lines.length <= MOST_MARKERS;
  const traces = lines.map(({ name }, index) => ({
    name: plain(name), x: places, y: points[index].map(height), hoverinfo: "none",
    mode: !map.axes[along].numbers ? "markers" : hasMarkers ? "lines+markers" : "lines",
    marker: { size: map.axes[along].numbers ? 6 : 9, symbol: SYMBOLS[index % SYMBOLS.length] },
    line: { color: lineColor(index, lines.length), width: 1.5 },
  }));

  // A cliff along this axis is a broad stroke from its neighbour.
  const steps = points.flatMap((line) => line.flatMap((point) => (point?.cliffs ?? [])
    .filter((cliff) => cliff.axis === along && (cliff.isNew || !map.isComparison))
    .flatMap((cliff) => [point, line[cliff.neighbour], undefined])));
  const cliffs = {
    name: map.isComparison ? "new cliff" : "cliff", mode: "lines", hoverinfo: "skip", opacity: 0.4, zorder: -1, showlegend: steps.length > 0,
    x: steps.map((point) => (point ? places[point.at[along]] : null)), y: steps.map(height),
    line: { color: color("bad"), width: hasMarkers ? 8 : 3 },
  };
  const values = points.flat().map((point) => point && measure.of(point)).filter(Boolean);
  if (!values.length) {
    add(area, "p", "No point here has this figure.", "note");
    return () => {};
  }
  const hasLegend = lines.length <= MOST_IN_A_LEGEND;
  plot(area, [...traces, cliffs], {
    height: 280, hovermode: "closest", showlegend: hasLegend, xaxis, yaxis: verticalAxis(measure, values),
    legend: { orientation: "h", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
  });
  if (!hasLegend) add(area.parentNode, "small", `All ${lines.length} curves are drawn, in the colours of the table's rows.`);

  const found = ({ points: [{ curveNumber, pointNumber }] }) => [lines[curveNumber].series, placeOf(view, pointNumber, lines[curveNumber].row)];
  area.on("plotly_hover", (hover) => {
    if (matchMedia("(hover: hover)").matches) showTooltip(hover.event, map, ...found(hover));
  });
  area.on("plotly_unhover", hideTooltip);
  area.on("plotly_click", (click) => choose(...found(click)));

  return (now) => {
    const isHere = lines.some(({ series, row }) => series === now.series && row === (now.at[across] ?? 0));
    const y = isHere ? height(pointAt(now.series, now.at)) : null;
    const ring = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", x0: -8, x1: 8, y0: -8, y1: 8, line: { color: color("ink"), width: 2 } };
    Plotly.relayout(area, { shapes: y === null ? [] : [{ ...ring, xanchor: places[now.at[along]], yanchor: y }] });
  };
}
