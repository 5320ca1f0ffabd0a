// What the page shows, which its address holds: a grid, a measure, two axes and a selected point.
// The other axes are held at that point's values.

const thousands = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, roundingPriority: "morePrecision", maximumFractionDigits: 0, signDisplay: "exceptZero" }).format;
const rounded = (value) => (value < 99.95 ? value.toPrecision(3) : thousands(value));
const change = (ratio) => `${twoDigits(100 * (ratio - 1))}%`;

// Adds to a grid what can be drawn, the most telling first, and an index of its points.
function prepare(map) {
  const points = map.series.flatMap((series) => series.points);
  const work = [...new Set(points.map((point) => point.workUnit).filter(Boolean))].join(" or ");
  const measures = [
    { id: "change", name: "change against old", of: (point) => point.ratio, text: change, isRatio: true },
    { id: "cost", name: `${map.unit} for each ${work}`, of: (point) => point.cost, text: rounded },
    { id: "count", name: map.unit, of: (point) => point.count, text: thousands },
  ].filter((measure) => points.some(measure.of));
  for (const measure of measures) [measure.least, measure.most] = extent(points.map(measure.of));
  map.measures = measures.length ? measures : [{ id: "engine", name: "engine", of: () => null }];
  map.isComparison = map.measures[0].isRatio;
  for (const series of map.series) series.byPlace = new Map(series.points.map((point) => [`${point.at}`, point]));
  // Numbers come before words, since only they make a curve.
  const rank = (index) => (map.axes[index].numbers ? 1e6 : 0) + map.axes[index].labels.length;
  const varying = [...map.axes.keys()].filter((index) => map.axes[index].labels.length > 1);
  map.varying = varying.length ? varying.sort((a, b) => rank(b) - rank(a)) : [0];
}

function extent(values) {
  return values.filter(Boolean).reduce(([least, most], value) => [Math.min(least, value), Math.max(most, value)], [Infinity, 0]);
}

// Whatever the address lacks, or names in vain, is as it is when the page opens.
function viewOf(address, maps, first) {
  const asked = new URLSearchParams(address.slice(1));
  const map = maps.find((each) => each.name === asked.get("grid")) ?? maps[first];
  const axis = (key) => map.varying.find((index) => map.axes[index].name === asked.get(key));
  const along = axis("along") ?? map.varying[0];
  const others = map.varying.filter((index) => index !== along);
  const across = others.find((index) => index === axis("and")) ?? others[0] ?? -1;
  const place = ({ name, labels }, index) => {
    const found = labels.indexOf(asked.get(`at.${name}`));
    return found < 0 ? map.start.at[index] : found;
  };
  return {
    map,
    along,
    across: asked.get("and") === "" ? -1 : across,
    measure: map.measures.find((each) => each.id === asked.get("show")) ?? map.measures[0],
    series: map.series.find((each) => each.label === asked.get("flow")) ?? map.series[map.start.series],
    at: map.axes.map(place),
    isOverview: asked.get("cells") === "overview",
  };
}

function addressOf({ map, measure, along, across, series, at, isOverview }) {
  const parts = [
    ["grid", map.name],
    ["flow", series?.label],
    ...(at ?? []).map((place, index) => [`at.${map.axes[index].name}`, map.axes[index].labels[place]]),
    ["show", measure?.id],
    ["along", map.axes[along]?.name],
    ["and", across < 0 ? "" : map.axes[across]?.name],
    ["cells", isOverview ? "overview" : undefined],
  ];
  return `#${new URLSearchParams(parts.filter(([, value]) => value !== undefined))}`;
}

// The view's place, moved to this column and row.
function placeOf({ at, along, across }, column, row) {
  return at.map((place, index) => (index === along ? column : index === across ? row : place));
}

const rowLabels = ({ map, across }) => (across < 0 ? [""] : map.axes[across].labels);
const pointAt = (series, at) => series.byPlace.get(`${at}`);

function placeText(map, at, indexes = [...map.axes.keys()]) {
  return indexes.map((index) => `${map.axes[index].name}=${map.axes[index].labels[at[index]]}`).join(", ");
}

function heldAxes({ map, along, across }) {
  return [...map.axes.keys()].filter((index) => index !== along && index !== across);
}

// The lines that say all that is known of a point.
function describe(map, point) {
  if (!point) return ["Not measured."];
  const counts = [
    point.count !== null && `${thousands(point.count)} ${map.unit}`,
    point.cost && `${rounded(point.cost)} for each ${point.workUnit}`,
  ];
  return [
    counts.filter(Boolean).join(", "),
    point.old && `Was ${thousands(point.old)}${point.ratio ? `: ${point.hasMoved ? change(point.ratio) : "no change"}` : ""}`,
    [point.status, point.reason].filter(Boolean).join(": "),
    ...point.changes,
    point.engine && `Engine: ${point.engine}${point.function && `, mostly in ${point.function}`}`,
    ...point.cliffs.map((cliff) => `${cliff.isNew ? "New cliff" : "Cliff"}: ${cliff.text}`),
  ].filter(Boolean);
}

// Shows a point's description beside the pointer, and always inside the window.
function showTooltip(event, map, series, at) {
  const tooltip = byId("tooltip");
  tooltip.textContent = [`${placeText(map, at)} in ${series.label}`, ...describe(map, pointAt(series, at))].join("\n");
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = event.clientY + 24 + tooltip.offsetHeight < clientHeight;
  tooltip.style.left = `${Math.max(8, Math.min(event.clientX + 12, clientWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${fitsBelow ? event.clientY + 18 : Math.max(8, event.clientY - tooltip.offsetHeight - 12)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
