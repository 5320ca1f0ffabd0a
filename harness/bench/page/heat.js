// The heat map. It is a table, so that every cell has its number, and takes the keyboard's focus.

// A change under a tenth never gets the full colour.
const LEAST_REACH = Math.log(1.1);
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Home: [-Infinity, 0], End: [Infinity, 0], PageUp: [0, -10], PageDown: [0, 10] };

const mixed = (tone, share) => `color-mix(in srgb, var(--${tone}) ${Math.round(100 * share)}%, var(--paper))`;

// The values at the ends of the colour scale, which is logarithmic, and one for a whole grid.
function scaleOf({ isRatio, least, most }) {
  if (!isRatio) return [least, Math.max(most, least * Math.exp(LEAST_REACH))];
  const reach = Math.max(LEAST_REACH, Math.log(most), -Math.log(least));
  return [Math.exp(-reach), Math.exp(reach)];
}

function shade(measure, value) {
  const [low, high] = scaleOf(measure);
  if (!measure.isRatio) return mixed("heat", 0.05 + (0.95 * Math.log(value / low)) / Math.log(high / low));
  return mixed(value > 1 ? "bad" : "good", (0.55 * Math.abs(Math.log(value))) / Math.log(high));
}

function cliffClass({ map, along }, { cliffs, hasMoved, ratio, isWorse }) {
  if (!cliffs.length) return "";
  if (!map.isComparison) return cliffs.map((cliff) => (cliff.axis === along ? "cliff" : "lesser-cliff")).join(" ");
  if (!cliffs.some((cliff) => cliff.isNew)) return "old-cliff";
  return isWorse || (hasMoved && ratio > 1) ? "new-cliff" : "lesser-cliff";
}

function drawKey(parent, { map, measure, along }) {
  const key = add(parent, "p", "", "key");
  if (measure.text) {
    const [low, high] = scaleOf(measure);
    const stops = [low, Math.sqrt(low * high), high].map((value) => shade(measure, value));
    const scale = add(key, "span", measure.text(low));
    add(scale, "i", "", "scale").style.background = `linear-gradient(to right, ${stops})`;
    scale.append(`${measure.text(high)}, on a log scale`);
  }
  const marks = map.isComparison
    ? { "new-cliff": "a new cliff", "lesser-cliff": "one that a neighbour's gain made", "old-cliff": "an old one" }
    : { cliff: `a cliff along ${map.axes[along].name}`, "lesser-cliff": "one along another axis" };
  for (const [mark, meaning] of Object.entries(marks)) {
    const entry = add(key, "span");
    add(entry, "i", "", mark);
    entry.append(meaning);
  }
  add(key, "span", "The arrow keys move from cell to cell.");
}

function fillCell(cell, view, point) {
  const { measure } = view;
  const value = measure.of(point);
  const isSame = measure.isRatio && !point.hasMoved;
  const remarks = [point.status, point.changes.length && (point.isWorse ? "worse" : "better")];
  if (value) {
    cell.textContent = isSame ? "=" : measure.text(value);
    if (!isSame) cell.style.backgroundColor = shade(measure, value);
  } else {
    // In a comparison, a point that has a count may have none on the old side.
    cell.textContent = point.count ? "not compared" : point.engine || remarks.shift();
    cell.className = point.isWrong || point.isWorse ? "bad" : point.engine && !point.engine.includes("portable") ? "good" : "warn";
  }
  if (remarks.some(Boolean)) add(cell, "small", remarks.filter(Boolean).join(", "));
  cell.className += ` ${cliffClass(view, point)}`;
}

// `choose` gets the place of a cell. Returns a function that marks the selected cell, and gives it.
function drawHeatMap(area, view, series, choose) {
  const { map, along, across } = view;
  const columns = map.axes[along].labels;
  const rows = rowLabels(view);
  area.className = "scroll short";
  const table = add(area, "table", "", view.isOverview ? "heat overview" : "heat");
  // An overview has room for a label at every so many columns and rows.
  const [columnStride, rowStride] = view.isOverview ? [Math.ceil((36 * columns.length) / (area.clientWidth - 110)), Math.ceil(rows.length / 24)] : [1, 1];
  table.style.setProperty("--row-height", `${Math.max(3, Math.min(24, Math.floor(460 / rows.length)))}px`);
  table.role = "grid";
  table.ariaLabel = area.previousSibling.textContent;
  const head = add(add(table, "thead"), "tr");
  add(head, "th", `${map.axes[along].name} \u2192${across < 0 ? "" : `\n${map.axes[across].name} \u2193`}`);
  for (let column = 0; column < columns.length; column += columnStride) {
    Object.assign(add(head, "th", columns[column]), { scope: "col", colSpan: Math.min(columnStride, columns.length - column) });
  }
  const body = add(table, "tbody");
  rows.forEach((label, row) => {
    const line = add(body, "tr");
    const name = Object.assign(add(line, "th"), { scope: "row", title: label });
    if (across >= 0 && view.measure.text) add(name, "i", "", "swatch").style.background = lineColor(row, rows.length);
    add(name, "span", row % rowStride ? "" : label);
    for (const column of columns.keys()) {
      const [cell, point] = [add(line, "td"), pointAt(series, placeOf(view, column, row))];
      if (point) fillCell(cell, view, point);
    }
  });

  const position = (cell) => [cell.cellIndex - 1, cell.parentNode.sectionRowIndex];
  const onCells = (type, handle) => body.addEventListener(type, (event) => {
    const cell = event.target.closest("td");
    if (cell) handle(event, ...position(cell));
    else hideTooltip();
  });
  onCells("click", (_, column, row) => choose(placeOf(view, column, row)));
  onCells("pointermove", (event, column, row) => {
    if (event.pointerType === "mouse") showTooltip(event, map, series, placeOf(view, column, row));
  });
  body.addEventListener("pointerleave", hideTooltip);
  onCells("keydown", (event, column, row) => {
    const step = event.key === "Enter" ? [0, 0] : STEPS[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const within = (place, labels) => Math.max(0, Math.min(place, labels.length - 1));
    choose(placeOf(view, within(column + step[0], columns), within(row + step[1], rows)));
  });

  let marked;
  return (now) => {
    for (const name of ["tabindex", "aria-selected"]) marked?.removeAttribute(name);
    marked = body.rows[now.at[across] ?? 0].cells[now.at[along] + 1];
    Object.assign(marked, { tabIndex: 0, ariaSelected: now.series === series });
    return marked;
  };
}
