// The explorer's filters and table. The filters and the open trial live in the page's address.
const ROWS_AT_ONCE = 25, WIDEST_CELL = 70, LONG_CELL = 32;
const CHOICES = ["model", "variant", "asked", "condition", "length", "verdict", "diagnosis", "support", "thought_outcome"];
const BOUNDS = { share: "share at least", loss: "loss at least" };
const IN_TABLE = ["question_text", "output", ...CHOICES.filter((name) => name !== "asked"), "note", "risk", "share", "loss"];
const FAILURES = "verdict=wrong&asked=as+given"; // what report.html#failures stands for

let chosen;
let nRows = ROWS_AT_ONCE;
let sorting = null;

function addFilters() {
  const add = (words, control) => byId("filters").append(element("label", {}, element("span", {}, words), control));
  for (const name of CHOICES.filter((name) => data.columns[name])) {
    const values = data.columns[name].values.toSorted((one, other) => String(one).localeCompare(String(other), "en", { numeric: true }));
    const select = element("select", { name }, new Option("all", ""), ...values.map((value) => new Option(written(name, value), value)));
    add(heading(name), select);
    select.parentElement.hidden = values.length < 2;
  }
  for (const [name, words] of Object.entries(BOUNDS)) {
    if (data.columns[name]) add(words, element("input", { name, type: "number", step: "any" }));
  }
  if (data.columns.question_text) add("search the questions", element("input", { name: "search", type: "search" }));
}

const filtersInUse = () => [...new FormData(byId("filters"))].filter(([, wanted]) => wanted.trim());

function testFor([name, wanted]) {
  if (name in BOUNDS) return (row) => valueOf(name, row) >= Number(wanted);
  const spelt = (text) => text.trim().replace(/\s+/g, " ").toLowerCase();
  const matches = name === "search" ? (text) => spelt(text).includes(spelt(wanted)) : (value) => String(value) === wanted;
  const { values, places } = data.columns[name === "search" ? "question_text" : name];
  const isWanted = values.map(matches);
  return (row) => isWanted[places[row]];
}

function matchingRows() {
  const tests = filtersInUse().map(testFor);
  const rows = everyRow().filter((row) => tests.every((test) => test(row)));
  if (!sorting) return rows;
  const { name, sign } = sorting;
  const blanksLast = (row) => sign * (valueOf(name, row) ?? sign * Number.MAX_VALUE);
  return rows.sort((one, other) => blanksLast(one) - blanksLast(other));
}

function tableCell(name, row) {
  const text = name === "mark" ? markOf(row) ?? "" : written(name, valueOf(name, row));
  const shown = text.length > WIDEST_CELL ? `${text.slice(0, WIDEST_CELL)}…` : text;
  const cell = element("td", { className: `${name} ${text.length > LONG_CELL ? "long" : ""}`, textContent: shown });
  cell.dataset.heading = heading(name);
  return cell;
}

function headingCell(name) {
  if (typeof data.columns[name]?.values[0] !== "number") return element("th", {}, heading(name));
  const cell = element("th");
  const onclick = () => {
    sorting = { name, sign: sorting?.name === name ? -sorting.sign : -1 };
    for (const other of cell.parentElement.cells) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
    update();
  };
  cell.append(element("button", { type: "button", onclick }, heading(name)));
  return cell;
}

function drawTable() {
  const names = IN_TABLE.filter((name) => data.columns[name] && (data.columns[name].values.length > 1 || !CHOICES.includes(name)));
  if (data.columns.digest) names.push("mark");
  const head = byId("rows").tHead;
  if (!head.rows.length) head.append(element("tr", {}, element("th"), ...names.map(headingCell)));
  const lines = chosen.slice(0, nRows).map((row) => {
    const button = element("td", {}, element("button", { type: "button" }, "Open"));
    return element("tr", { onclick: () => openTrial(row) }, button, ...names.map((name) => tableCell(name, row)));
  });
  byId("rows").tBodies[0].replaceChildren(...lines);
  byId("more").hidden = nRows >= chosen.length;
}

// The rows stay in place, so that the keyboard's focus does too.
function redrawMarks() {
  byId("rows").querySelectorAll("td.mark").forEach((cell, line) => cell.replaceWith(tableCell("mark", chosen[line])));
  showMarkCount();
}

function update() {
  chosen = matchingRows();
  nRows = ROWS_AT_ONCE;
  drawTable();
  byId("status").textContent = [
    `${counted(chosen.length)} of ${counted(data.n)} trials match.`,
    data.n < data.total && `This page holds a random sample of the run's ${counted(data.total)} trials.`,
    ...drawPoints(chosen),
    data.unshaded && `The shaded prompts of the last ${counted(data.unshaded)} did not fit into this page.`,
    "Click a point or a row to open its trial.",
  ].filter(Boolean).join(" ");
}

const nameInAddress = (row) => valueOf("trial", row) ?? String(row);

function writeAddress() {
  const address = new URLSearchParams(filtersInUse());
  if (byId("trial").open) address.set("trial", nameInAddress(openRow));
  history.replaceState(null, "", `#${address}`);
}

function openTrial(row) {
  showTrial(row);
  writeAddress();
}

function followAddress() {
  const address = new URLSearchParams(location.hash === "#failures" ? FAILURES : location.hash.slice(1));
  for (const control of byId("filters").elements) {
    const wanted = address.get(control.name) ?? "";
    // A value that no trial has must match nothing, and not everything.
    if (control.options && ![...control.options].some((option) => option.value === wanted)) control.add(new Option(wanted));
    control.value = wanted;
    if (wanted && data.columns[control.name]?.values.map(String).join() !== wanted) control.parentElement.hidden = false;
  }
  update();
  if (address.size) byId("trials").scrollIntoView();
  const row = address.has("trial") ? everyRow().find((row) => nameInAddress(row) === address.get("trial")) : undefined;
  if (row !== undefined) showTrial(row);
  else byId("trial").close();
}

async function start() {
  const { trials, library } = byId("explorer").dataset;
  data = JSON.parse(await unpacked(trials));
  document.head.append(element("script", { textContent: await unpacked(library) }));
  loadMarks();
  addFilters();
  followAddress();
  showMarkCount();
  byId("saving").hidden = !data.columns.digest;

  const on = (id, event, respond) => byId(id).addEventListener(event, respond);
  on("filters", "input", () => {
    update();
    writeAddress();
  });
  on("filters", "submit", (event) => event.preventDefault());
  on("more", "click", () => {
    nRows += 4 * ROWS_AT_ONCE;
    drawTable();
  });
  on("verdict", "change", (event) => {
    setMark(openRow, event.target.value);
    redrawMarks();
  });
  on("trial", "close", writeAddress);
  on("save", "click", saveMarks);
  on("copy", "click", copyCommand);
  byId("points").on?.("plotly_click", (event) => openTrial(event.points[0].customdata));
  addEventListener("hashchange", followAddress);
  addEventListener("storage", () => {
    loadMarks();
    redrawMarks();
  });
}

start();
