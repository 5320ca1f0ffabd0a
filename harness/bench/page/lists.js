// The lists of notable points and the table of all. Every entry is a link to its point.

const FIRST_ENTRIES = 12;
const FIRST_ROWS = 200;

function addEntry(list, map, { series, at, along, badge, tone, text }) {
  const item = add(list, "li");
  if (badge) add(item, "span", badge, `badge ${tone}`);
  add(item, "a", text).href = addressOf({ map, series: map.series[series], at, along });
  return item;
}

// Adds the first items, and a button in `parent` that adds the rest.
function addFirst(parent, items, count, addItem) {
  items.slice(0, count).forEach(addItem);
  if (items.length <= count) return;
  const button = add(parent, "button", `Show all ${thousands(items.length)}`);
  button.addEventListener("click", () => {
    items.slice(count).map(addItem)[0].querySelector("a").focus();
    button.remove();
  });
}

function addCard(parent, title) {
  const card = Object.assign(add(parent, "details", "", "card"), { open: true });
  add(add(card, "summary"), "b", title);
  return card;
}

function drawLists(parent, map) {
  parent.replaceChildren();
  for (const { title, entries } of map.lists) {
    const card = addCard(parent, title);
    const list = add(card, "ul", "", "entries");
    addFirst(card, entries, FIRST_ENTRIES, (entry) => addEntry(list, map, entry));
  }
  drawTable(addCard(parent, `Exact counts, in ${map.unit}`), map);
}

function drawTable(card, map) {
  const figures = {
    count: (point) => point.count !== null && thousands(point.count),
    ...(map.isComparison && {
      old: (point) => point.old && thousands(point.old),
      change: (point) => point.ratio && (point.hasMoved ? change(point.ratio) : "="),
    }),
    "for each unit": (point) => point.cost && `${rounded(point.cost)} / ${point.workUnit}`,
  };
  const table = add(add(card, "div", "", "scroll short"), "table");
  table.id = "counts";
  const head = add(add(table, "thead"), "tr");
  for (const title of ["point", "flow"]) add(head, "th", title);
  for (const title of Object.keys(figures)) add(head, "th", title, "number");
  add(head, "th", "notes");
  const body = add(table, "tbody");
  const rows = map.series.flatMap((series) => series.points.map((point) => ({ series, point })));
  addFirst(card, rows, FIRST_ROWS, ({ series, point }) => {
    const row = add(body, "tr");
    add(add(row, "td"), "a", placeText(map, point.at, map.varying)).href = addressOf({ map, series, at: point.at });
    add(row, "td", series.label);
    for (const text of Object.values(figures)) add(row, "td", text(point) || "", "number");
    const cliffs = point.cliffs.map((cliff) => `${cliff.isNew ? "new " : ""}cliff along ${map.axes[cliff.axis].name}`);
    add(row, "td", [point.status, ...point.changes, ...cliffs].filter(Boolean).join("; "));
    return row;
  });
}
