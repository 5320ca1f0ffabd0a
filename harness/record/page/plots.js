// The plots of one test.

const MOST_BARS = 12;

// `anchor` is the side of the label that touches the line, so that near lines can keep theirs apart.
function level(value, label, tone, dash, anchor) {
  return {
    type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, layer: "below",
    line: { color: color(tone), dash, width: 1 },
    label: { text: `  ${label}`, textposition: "start", yanchor: anchor, font: { color: color(tone), size: 11 } },
  };
}

// The bad nights that have no point of their own, and why.
function gapsOf(test, measure) {
  const why = { ...test.bad };
  for (const index of measure.infinite ?? []) why[index] = "infinite error";
  return [
    ...Object.keys(why).filter((index) => measure.values[index] === null).map((index) => [test.nights[index], why[index]]),
    ...test.unfinished.map((night) => [night, "the run did not finish"]),
  ];
}

function drawTrend(area, data, test, measure) {
  const describe = (night) => {
    const [number, started, commit] = data.runs[night];
    return plain(`run ${number}, ${started.replace("T", " ")} ${commit}`);
  };
  const date = (night) => plain(data.runs[night][1].slice(0, 10));
  const { nights } = test;
  const unit = plain(measure.unit);
  const isCount = measure.name === "count";
  const levels = measure.before === null ? [] : [level(measure.before, data.against, "faint", "dot", "top")];
  if (isCount && measure.before !== null && test.limit !== null) {
    levels.push(level(measure.before * (1 + test.limit), "limit", "bad", "dash", "bottom"));
  }
  const values = [...measure.values, ...levels.map((line) => line.y0)].filter((value) => value !== null);
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  // A difference in the last digits must not fill the chart.
  const room = Math.max((high - low) * 0.15, Math.abs(high) * 0.002) || 1;
  const stride = Math.ceil(nights.length / Math.max(2, Math.floor(area.clientWidth / 110)));
  const ticks = nights.filter((_, index) => (nights.length - 1 - index) % stride === 0);
  const marks = isCount ? test.marks : [];
  const labelRows = Math.min(marks.length, 4);
  const traces = [{
    x: nights,
    y: measure.values,
    text: nights.map(describe),
    hovertemplate: `%{y:${high < 1000 ? ".4g" : ","}} ${unit}<br>%{text}<extra></extra>`,
    mode: "lines+markers",
    line: { color: color("now"), width: 1.5 },
    marker: {
      color: nights.map((_, index) => color(index in test.bad ? "bad" : "now")),
      size: nights.map((_, index) => (index in test.bad ? 9 : nights.length > 90 ? 1 : 5)),
      opacity: 1,
      line: { width: 0 },
    },
  }];
  const gaps = gapsOf(test, measure);
  if (gaps.length) {
    traces.push({
      x: gaps.map(([night]) => night),
      y: gaps.map(() => high + room / 2),
      text: gaps.map(([night, why]) => `${why}<br>${describe(night)}`),
      hovertemplate: "%{text}<extra></extra>",
      mode: "markers",
      marker: { symbol: "x", size: 9, color: color("bad") },
    });
  }
  plot(area, traces, {
    margin: { l: 10, r: 10, t: 6 + 14 * labelRows, b: 10 },
    shapes: [
      ...levels,
      ...marks.map(([night]) => ({
        type: "line", yref: "paper", y0: 0, y1: 1, x0: night, x1: night, layer: "below",
        line: { color: color("warn"), width: 1, dash: "dot" },
      })),
    ],
    annotations: marks.map(([night, kind, change], index) => ({
      x: night, y: 1, yref: "paper", yanchor: "bottom", yshift: 14 * (index % labelRows), showarrow: false,
      xanchor: night > nights[nights.length >> 1] ? "right" : "left",
      text: `${kind} ${percent(change)}, ${date(night)}`, font: { color: color("warn") },
    })),
    xaxis: { showgrid: false, tickangle: 0, tickvals: ticks, ticktext: ticks.map((night) => `run ${data.runs[night][0]}<br>${date(night)}`) },
    yaxis: { title: { text: unit }, range: [low - room, high + room], exponentformat: high < 1 ? "e" : "SI" },
  });
}

// Each makes its figure and returns what draws it, or nothing if there is nothing to show.
const PLOTS = {
  trend(parent, data, test) {
    if (!test.measures.length) return;
    const { caption, area } = figure(parent, "Trend");
    let chosen = test.measures.find((measure) => measure.name === (parent.dataset.measure || test.first)) ?? test.measures[0];
    const buttons = test.measures.map((measure) => add(caption, "button", measure.name));
    const draw = () => {
      for (const button of buttons) button.setAttribute("aria-pressed", button.textContent === chosen.name);
      drawTrend(area, data, test, chosen);
    };
    buttons.forEach((button, index) => button.addEventListener("click", () => {
      chosen = test.measures[index];
      parent.dispatchEvent(new CustomEvent("measure", { bubbles: true, detail: { test, measure: chosen.name } }));
      draw();
    }));
    return draw;
  },

  operators(parent, data, test) {
    if (!test.operators.length) return;
    const operators = test.operators.slice(0, MOST_BARS);
    const { caption, area } = figure(parent, operators.length < test.operators.length ? `${MOST_BARS} of ${test.operators.length} operators` : "Operators");
    const rows = operators.map((_, index) => index);
    const changes = operators.map(([, before, now]) => (before && now ? now / before - 1 : 0));
    const compared = operators.some(([, before]) => before !== null);
    if (compared) {
      add(caption, "small", data.against, "legend before");
      add(caption, "small", "this run", "legend now");
    }
    const bars = (column, name, tone) => ({
      type: "bar", orientation: "h", name, y: rows, marker: { color: color(tone) },
      x: operators.map((operator) => operator[column]),
      customdata: operators.map(([label]) => plain(label)),
      hovertemplate: `%{customdata}<br>%{x:,} ${plain(test.unit)}<extra>${name}</extra>`,
    });
    return () => {
      const now = {
        ...bars(2, "this run", "now"),
        text: changes.map((change) => (Math.abs(change) >= 0.0005 ? `<b>${percent(change)}</b>` : "")),
        textposition: "outside", cliponaxis: false, constraintext: "none",
        textfont: { size: 11, color: changes.map((change) => color(!test.moved ? "faint" : change > 0 ? "bad" : "good")) },
      };
      // A label's end names the layer, so it is the start that gives way.
      const most = Math.floor(area.clientWidth / 12);
      const shorten = (label) => (label.length > most ? `…${label.slice(1 - most)}` : label);
      plot(area, compared ? [bars(1, data.against, "before"), now] : [now], {
        height: Math.max(rows.length > 3 ? 230 : 170, 70 + 20 * rows.length),
        margin: { l: 10, r: 56, t: 6, b: 10 },
        xaxis: { title: { text: plain(test.unit) }, exponentformat: "SI", nticks: 4 },
        yaxis: {
          autorange: "reversed", showgrid: false, tickvals: rows, ticklabelstandoff: 4,
          ticktext: operators.map(([label]) => plain(shorten(label))),
        },
      });
    };
  },

  profile(parent, data, test) {
    if (!test.profile.length) return;
    const { area } = figure(parent, "Error along the worst output");
    // An infinite error has no height of its own, so it takes the plot's.
    const top = Math.max(0, ...test.profile) * 1.1 || 1;
    const across = test.profile.length < 256 ? "element" : "256 groups of elements, the largest of each";
    return () => plot(area, [{
      type: "bar",
      y: test.profile.map((value) => value ?? top),
      customdata: test.profile.map((value) => value ?? "not finite"),
      marker: { color: test.profile.map((value) => color(value === null ? "ink" : "bad")) },
      hovertemplate: "%{x}: %{customdata}<extra></extra>",
    }], {
      xaxis: { title: { text: across }, showgrid: false },
      yaxis: { title: { text: plain(test.errorUnit === "abs" ? "absolute error" : test.errorUnit) }, exponentformat: "e" },
    });
  },
};

function drawPlots(parent, data, test) {
  if (parent.childElementCount) return;
  // Every figure takes its place before any is drawn, so that each knows its width.
  const drawings = parent.dataset.plots.split(" ").map((kind) => PLOTS[kind](parent, data, test));
  redraws.set(parent, () => drawings.forEach((draw) => draw?.()));
  redraws.get(parent)();
}

function removePlots(parent) {
  parent.querySelectorAll(".js-plotly-plot").forEach((area) => Plotly.purge(area));
  redraws.delete(parent);
}
