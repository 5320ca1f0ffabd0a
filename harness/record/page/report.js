// Tables, filters and the page's address. It follows plots.js in one script.

const FILTERS = ["search", "verdict", "flow"];
const OUTCOMES = ["regressed", "improved", "changed", "new", "not compared"];

// The part after # holds the filters, the order, the open test and its measure, so that they can be sent on.
const address = () => new URLSearchParams(location.hash.slice(1));

function remember(name, value) {
  const state = address();
  state.delete("at");
  if (value) state.set(name, value);
  else state.delete(name);
  if (name === "test") state.delete("measure");
  history.replaceState(null, "", `#${state}`);
}

function onActivate(element, action) {
  element.addEventListener("click", action);
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    action();
  });
}

// Each word must be found in one of the texts. A * in it stands for anything.
function searchWords() {
  const found = (pieces, text) => pieces.reduce((at, piece) => {
    const next = at < 0 ? -1 : text.indexOf(piece, at);
    return next < 0 ? -1 : next + piece.length;
  }, 0) >= 0;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  return words.map((word) => (text) => found(word.split("*"), text.toLowerCase()));
}

function listOperators(parent, data, test) {
  if (!test.operators.length) return;
  const box = add(parent, "details", "", "operators");
  add(box, "summary", `All ${test.operators.length} operators`);
  const table = add(add(box, "div", "", "scroll"), "table");
  const head = add(add(table, "thead"), "tr");
  ["Operator", data.against, "this run", "change"].forEach((title, column) => add(head, "th", title, column ? "number" : ""));
  const body = add(table, "tbody");
  const words = searchWords();
  const isFound = ([label]) => words.some((word) => word(label));
  const found = test.operators.filter(isFound);
  for (const operator of [...found, ...test.operators.filter((each) => !isFound(each))]) {
    const [label, before, now] = operator;
    const row = add(body, "tr", "", isFound(operator) ? "found" : "");
    add(row, "td", label, "name");
    for (const count of [before, now]) add(row, "td", count?.toLocaleString("en") ?? "", "number");
    add(row, "td", before && now && before !== now ? percent(now / before - 1) : "", "number");
  }
  box.open = found.length > 0;
}

const linkTo = (test, measure) => `#${new URLSearchParams({ test: test.name, ...(measure && { measure }) })}`;

function keepMeasure({ target, detail: { test, measure } }) {
  const box = target.closest("tr.detail, details[data-test]");
  box.querySelector("a.link, a.to-test").href = linkTo(test, measure);
  if (box.matches("tr")) {
    remember("test", test.name);
    remember("measure", measure);
  }
}

function closeDetail(row) {
  if (row.getAttribute("aria-expanded") !== "true") return false;
  removePlots(row.nextElementSibling.querySelector(".plots"));
  row.nextElementSibling.remove();
  row.setAttribute("aria-expanded", false);
  return true;
}

function openDetail(row, data, measure = "") {
  if (row.getAttribute("aria-expanded") === "true") return;
  const test = data.tests[row.dataset.test];
  const detail = Object.assign(document.createElement("tr"), { className: "detail" });
  const cell = Object.assign(add(detail, "td"), { colSpan: row.cells.length });
  row.after(detail);
  row.setAttribute("aria-expanded", true);
  for (const [title, command] of test.commands) {
    const box = add(cell, "div", "", "command");
    add(box, "span", title);
    add(box, "code", command);
    add(box, "button", "Copy");
  }
  const plots = add(cell, "div", "", "plots");
  plots.dataset.plots = "trend operators profile";
  plots.dataset.measure = measure;
  listOperators(cell, data, test);
  const facts = add(cell, "dl");
  for (const [name, value] of test.facts) {
    add(facts, "dt", name);
    add(facts, "dd", value);
  }
  for (const text of [test.message, test.log]) if (text) add(cell, "pre", text);
  add(cell, "a", "Link to this test", "to-test").href = linkTo(test, measure);
  drawPlots(plots, data, test);
}

function toggleDetail(row, data) {
  const { name } = data.tests[row.dataset.test];
  if (closeDetail(row)) {
    if (address().get("test") === name) remember("test", "");
    return;
  }
  openDetail(row, data);
  remember("test", name);
  row.nextElementSibling.querySelector(".plots").scrollIntoView({ block: "nearest" });
}

function sortKey(cell) {
  const { value } = cell.dataset;
  if (value === undefined) return cell.textContent.trim() || null;
  return ["", "nan"].includes(value) ? null : Number(value.replace("inf", "Infinity"));
}

// `order` is the column's number from 1, negative for descending.
function sort(table, order) {
  const [body, column, sign] = [table.tBodies[0], Math.abs(order) - 1, Math.sign(order)];
  const headings = [...table.tHead.rows[0].cells];
  if (!headings[column]) return;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  [...body.rows].forEach(closeDetail);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const keyed = [...body.rows].map((row) => [sortKey(row.cells[column]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  });
  body.append(...keyed.map(([, row]) => row));
  table.parentElement.scrollTop = 0;
}

function makeSortable(table) {
  [...table.tHead.rows[0].cells].forEach((heading, column) => {
    heading.tabIndex = 0;
    onActivate(heading, () => {
      const order = (heading.getAttribute("aria-sort") === "ascending" ? -1 : 1) * (column + 1);
      sort(table, order);
      if (!table.closest("#tests")) return;
      remember("sort", order);
      remember("test", "");
    });
  });
}

function filter(rows) {
  const words = searchWords();
  const [verdict, flow] = [byId("verdict").value, byId("flow").value];
  for (const each of rows) {
    const wanted = words.every((word) => each.texts.some(word))
      && ["", each.verdict, each.row.dataset.outcome].includes(verdict)
      && ["", each.flow].includes(flow);
    if (!wanted) closeDetail(each.row);
    each.row.hidden = !wanted;
  }
  const tests = (some) => new Set(some.map((each) => each.row.dataset.of)).size;
  const shown = rows.filter((each) => !each.row.hidden);
  const results = shown.length > tests(shown) ? `, with ${shown.length} results` : "";
  byId("shown").textContent = `${tests(shown)} of ${tests(rows)} tests${results}`;
}

function followAddress(rows, data) {
  const state = address();
  for (const id of FILTERS) {
    const [control, value] = [byId(id), state.get(id) ?? ""];
    control.value = value;
    if (control.value !== value) add(control, "option", value).selected = true;
  }
  filter(rows);
  const table = document.querySelector("#tests table");
  if (state.has("sort")) sort(table, Number(state.get("sort")));
  else unsort(table, rows);
  document.querySelectorAll("tr[aria-expanded]").forEach(closeDetail);
  // A test that did not run this time may still have a row among the steps and drifts.
  const candidates = [...rows.map(({ row }) => row), ...document.querySelectorAll("#trends tr[data-test]")];
  const named = candidates.find((row) => data.tests[row.dataset.test].name === state.get("test"));
  const chosen = named?.hidden ? undefined : named;
  if (chosen) openDetail(chosen, data, state.get("measure") ?? "");
  const notice = byId("notice");
  notice.hidden = !state.has("test") || Boolean(chosen);
  notice.textContent = `${named ? "The filters hide" : "This run has no result named"} ${state.get("test")}.`;
  const filtered = [...FILTERS, "sort", "test"].some((id) => state.has(id));
  const place = chosen ?? byId(state.get("at") ?? (filtered ? "tests" : ""));
  if (!place) return;
  place.scrollIntoView();
  // So that Tab goes on from here.
  if (place !== chosen) place.tabIndex = -1;
  place.focus({ preventScroll: true });
}

function unsort(table, rows) {
  const heading = table.querySelector("[aria-sort]");
  if (!heading) return;
  heading.removeAttribute("aria-sort");
  rows.forEach(({ row }) => closeDetail(row));
  table.tBodies[0].append(...rows.map(({ row }) => row));
}

start((data) => {
  const rows = [...document.querySelectorAll("#tests tr[data-test]")].map((row) => {
    const test = data.tests[row.dataset.test];
    const [, model, flow, verdict] = [...row.cells].map((cell) => cell.textContent);
    return { row, flow, verdict, texts: [test.name, model, ...test.named, ...test.operators.map(([label]) => label)] };
  });
  for (const id of ["verdict", "flow"]) {
    const values = [...new Set(rows.map((each) => each[id]))].sort();
    for (const value of new Set(id === "verdict" ? [...values, ...OUTCOMES] : values)) if (value) add(byId(id), "option", value);
  }
  for (const id of FILTERS) {
    byId(id).addEventListener("input", () => {
      filter(rows);
      remember(id, byId(id).value);
    });
  }
  document.querySelectorAll("table.sortable").forEach(makeSortable);
  for (const row of document.querySelectorAll("tr[data-test]")) onActivate(row, () => toggleDetail(row, data));
  for (const card of document.querySelectorAll("details[data-test]")) {
    const plots = card.querySelector(".plots");
    const draw = () => card.open && plots && drawPlots(plots, data, data.tests[card.dataset.test]);
    card.addEventListener("toggle", draw);
    draw();
  }
  const links = [...document.links];
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".command button")) copy(target);
    const link = target.closest("a");
    if (!link) return;
    // The browser tells of no change when a link leads to the address that it has already.
    if (link.hash === location.hash) followAddress(rows, data);
    else history.replaceState({ scrollY, link: links.indexOf(link) }, "");
  });
  document.addEventListener("measure", keepMeasure);
  addEventListener("hashchange", () => {
    followAddress(rows, data);
    // Back returns to where a link was taken from.
    if (!history.state) return;
    links[history.state.link]?.focus({ preventScroll: true });
    scrollTo(0, history.state.scrollY);
  });
  history.scrollRestoration = "manual";
  followAddress(rows, data);
});
