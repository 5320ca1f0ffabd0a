// Puts the page together, and keeps it and its address in step.

const MOST_WITHOUT_OVERVIEW = 20;

function addSelect(title, options, chosen, choose) {
  const control = add(add(byId("controls"), "label", `${title} `), "select");
  control.ariaLabel = title;
  for (const [value, text] of options) add(control, "option", text).value = value;
  control.value = chosen;
  control.addEventListener("change", () => {
    choose(Number(control.value));
    [...byId("controls").querySelectorAll("select")].find((each) => each.ariaLabel === title)?.focus();
  });
}

// `go` takes a view. `changed` takes the parts of the present one that change, and how its point moves.
function drawControls(view, maps, go, changed) {
  const { map, along, across } = view;
  const names = (things) => things.map(({ name }, index) => [index, name]);
  byId("controls").replaceChildren();
  if (maps.length > 1) addSelect("Grid", names(maps), maps.indexOf(map), (index) => go({ map: maps[index] }));
  addSelect("Show", names(map.measures), map.measures.indexOf(view.measure), (index) => changed({ measure: map.measures[index] }));
  if (map.axes.some((axis) => axis.labels.length > MOST_WITHOUT_OVERVIEW)) {
    addSelect("as", [[0, "numbers"], [1, "an overview"]], Number(view.isOverview), (index) => changed({ isOverview: index === 1 }));
  }
  const axes = map.varying.map((index) => [index, map.axes[index].name]);
  if (axes.length < 2) return;
  addSelect("along", axes, along, (index) => changed({ along: index, across: index === across ? along : across }));
  addSelect("and", [...axes.filter(([index]) => index !== along), [-1, "nothing"]], across, (index) => changed({ across: index }));
  for (const index of heldAxes(view).filter((each) => map.varying.includes(each))) {
    const { name, labels } = map.axes[index];
    addSelect(`at ${name}`, [...labels.entries()], view.at[index], (place) => changed({}, (at) => at.with(index, place)));
  }
}

// Returns the functions that mark the selected point in each figure.
function drawFigures(view, choose) {
  const { map, measure, across } = view;
  const parent = byId("figures");
  parent.querySelectorAll(".js-plotly-plot").forEach((area) => Plotly.purge(area));
  parent.replaceChildren();
  const held = placeText(map, view.at, heldAxes(view));
  const caption = (subject) => `${subject}: ${measure.name}${held && `, at ${held}`}`;
  const marks = { cells: new Map(), curves: [] };
  // The flow with the point that the page opens on comes first.
  for (const series of new Set([map.series[map.start.series], ...map.series])) {
    const card = add(parent, "section", "", "card");
    const { area } = figure(card, caption(`${map.name} in ${series.label}`));
    marks.cells.set(series, drawHeatMap(area, view, series, (at) => choose(series, at)));
    drawKey(card, view);
    if (measure.text && across >= 0) {
      const lines = rowLabels(view).map((label, row) => ({ name: `${map.axes[across].name}=${label}`, series, row }));
      marks.curves.push(drawCurves(add(add(card, "figure"), "div"), view, lines, choose));
    }
    add(card, "p", `Whole grid: ${series.summary}`, "note");
  }
  // With one row to a flow, the flows share a plot.
  if (measure.text && across < 0) {
    const lines = map.series.map((series) => ({ name: series.label, series, row: 0 }));
    marks.curves.push(drawCurves(figure(add(parent, "section", "", "card"), caption(map.name)).area, view, lines, choose));
  }
  return marks;
}

function drawPoint(view) {
  const { map, at } = view;
  const panel = byId("point");
  panel.replaceChildren();
  add(panel, "code", new URL(addressOf(view), location).href, "unseen").ariaHidden = true;
  add(panel, "button", "Copy link").addEventListener("click", ({ target }) => copy(target));
  add(panel, "h3", placeText(map, at));
  for (const series of [view.series, ...map.series.filter((each) => each !== view.series)]) {
    const text = add(panel, "p");
    add(text, "b", `${series.label}: `);
    text.append(describe(map, pointAt(series, at)).join("\n"));
  }
}

start(({ maps, headlines, first }) => {
  maps.forEach(prepare);
  let view, drawn, marks;

  // Returns the selected cell. The figures are drawn again only if more than the selection changed.
  function show() {
    const earlier = view;
    view = viewOf(location.hash, maps, first);
    const layout = addressOf({ ...view, series: undefined, at: placeOf(view, 0, 0) });
    hideTooltip();
    if (view.map !== earlier?.map) drawLists(byId("lists"), view.map);
    if (layout !== drawn) {
      drawn = layout;
      drawControls(view, maps, go, (parts, moved = (at) => at) => go({ ...view, ...parts, at: moved(view.at) }));
      marks = drawFigures(view, choose);
    }
    drawPoint(view);
    marks.curves.forEach((mark) => mark(view));
    marks.cells.forEach((mark) => mark(view));
    return marks.cells.get(view.series)(view);
  }

  function go(next) {
    history.pushState(null, "", addressOf(next));
    show();
  }

  function reveal(cell) {
    cell.focus({ preventScroll: true });
    cell.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  // Moving from cell to cell leaves no trail for the Back button.
  function choose(series, at) {
    history.replaceState(null, "", addressOf({ ...view, series, at }));
    reveal(show());
  }

  for (const entry of headlines) addEntry(byId("headlines"), maps[entry.map], entry);
  addEventListener("hashchange", () => reveal(show()));
  addEventListener("click", ({ target }) => {
    // A link to the present address raises no hashchange.
    if (target.hash && target.hash === location.hash) reveal(show());
  });
  // A scroll may be reported after the pointer has already reached its cell.
  addEventListener("scroll", () => document.querySelector(".heat td:hover") || hideTooltip(), true);
  redraws.set("map", () => {
    drawn = "";
    show();
  });
  const cell = show();
  if (location.hash) reveal(cell);
  else cell.closest(".scroll").scrollTo(cell.offsetLeft - 160, cell.offsetTop - 200);
});
