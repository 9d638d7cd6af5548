// The report's explorer. A user's text reaches the page only as text nodes, and never reaches the plotting library.
const MOST_POINTS = 3000, ROWS_AT_ONCE = 25, WIDEST_CELL = 70;
const CHOICES = ["model", "variant", "condition", "length", "diagnosis", "verdict"];
const BOUNDS = { share: "share at least", loss: "loss at least" };
const IN_TABLE = ["question_text", "output", ...CHOICES, "share", "loss", "confidence"];
const IN_TRIAL = [
  "output", "expected", "verdict", "diagnosis", "reply_source", "thought", "thought_outcome", "prefers", "confidence",
  "loss", "share", "model", "variant", "condition", "length", "n_tokens", "depth", "rivals", "needle_index", "trial",
];
const HEADINGS = {
  question_text: "question", output: "reply", expected: "answer", reply_source: "source", n_tokens: "tokens",
  thought_outcome: "in the thought", needle_index: "needle",
};
const COLOURS = { right: "#0173b2", wrong: "#d55e00", "not judged": "#8c8c8c" };

const byId = (id) => document.getElementById(id);
const heading = (name) => HEADINGS[name] ?? name;
const verdicts = new Map(); // the reader's own, by trial
let data, chosen, opened;
let nRows = ROWS_AT_ONCE;
let sorting = null;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function valueOf(name, row) {
  const column = data.columns[name];
  return column?.values[column.places[row]];
}

function written(name, value) {
  if (value === undefined) return "";
  if (typeof value === "number") return value.toLocaleString("en", { maximumSignificantDigits: value % 1 ? 3 : 21 });
  if (name === "diagnosis") return data.words[value] ?? value;
  return value.trim() ? value : "(nothing)";
}

function addFilters() {
  const add = (words, control) => byId("filters").append(element("label", {}, element("span", {}, words), control));
  for (const name of CHOICES.filter((name) => data.columns[name])) {
    const options = data.columns[name].values.map((value, place) => [value, place]);
    options.sort(([one], [other]) => String(one).localeCompare(String(other), "en", { numeric: true }));
    const select = element("select", { name }, new Option("all", ""));
    select.append(...options.map(([value, place]) => new Option(written(name, value), place)));
    add(name, select);
  }
  for (const [name, words] of Object.entries(BOUNDS)) {
    if (data.columns[name]) add(words, element("input", { name, type: "number", step: "any" }));
  }
  if (data.columns.question_text) add("search the questions", element("input", { name: "search", type: "search" }));
}

function matchingRows() {
  const tests = [];
  for (const [name, wanted] of new FormData(byId("filters"))) {
    if (wanted === "") continue;
    if (name === "search") {
      const { values, places } = data.columns.question_text;
      const holds = values.map((text) => text.toLowerCase().includes(wanted.toLowerCase()));
      tests.push((row) => holds[places[row]]);
    } else if (name in BOUNDS) {
      tests.push((row) => valueOf(name, row) >= Number(wanted));
    } else {
      tests.push((row) => data.columns[name].places[row] === Number(wanted));
    }
  }
  const rows = Array.from({ length: data.n }, (_, row) => row).filter((row) => tests.every((test) => test(row)));
  if (!sorting) return rows;
  const { name, sign } = sorting;
  const blanksLast = (row) => sign * (valueOf(name, row) ?? sign * Number.MAX_VALUE);
  return rows.sort((one, other) => blanksLast(one) - blanksLast(other));
}

function drawTable() {
  const names = IN_TABLE.filter((name) => data.columns[name] && (data.columns[name].values.length > 1 || !CHOICES.includes(name)));
  const head = byId("rows").tHead;
  if (!head.rows.length) head.append(element("tr", {}, element("th"), ...names.map(headingCell)));
  const lines = chosen.slice(0, nRows).map((row) => {
    const cells = names.map((name) => {
      const text = written(name, valueOf(name, row));
      const shown = text.length > WIDEST_CELL ? `${text.slice(0, WIDEST_CELL)}…` : text;
      return element("td", { className: name }, shown);
    });
    const button = element("button", { type: "button" }, "Open");
    return element("tr", { onclick: () => openTrial(row) }, element("td", {}, button), ...cells);
  });
  byId("rows").tBodies[0].replaceChildren(...lines);
  byId("more").hidden = nRows >= chosen.length;
}

function headingCell(name) {
  if (typeof data.columns[name].values[0] !== "number") return element("th", {}, heading(name));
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

// Draw the chosen trials, or an even sample of them. Return a sentence if it is a sample.
function drawPoints() {
  const x = data.columns.share ? "share" : "n_tokens";
  const y = data.columns.loss ? "loss" : "confidence";
  byId("points").hidden = !data.columns[x] || !data.columns[y];
  if (byId("points").hidden) return "";
  const drawable = chosen.filter((row) => valueOf(x, row) > 0 && valueOf(y, row) !== undefined);
  const nPoints = Math.min(drawable.length, MOST_POINTS);
  const rows = Array.from({ length: nPoints }, (_, point) => drawable[Math.floor((point * drawable.length) / nPoints)]);
  const traces = Object.entries(COLOURS).map(([name, color]) => {
    const some = rows.filter((row) => (valueOf("verdict", row) ?? "not judged") === name);
    const [xs, ys] = [x, y].map((axis) => some.map((row) => valueOf(axis, row)));
    const marker = { color, size: nPoints > 500 ? 5 : 8, opacity: 0.6, symbol: name === "wrong" ? "x" : "circle" };
    return { name, x: xs, y: ys, customdata: some, mode: "markers", marker };
  });
  const layout = {
    height: 340, margin: { t: 10, r: 10, b: 45, l: 55 }, hovermode: "closest", showlegend: true,
    xaxis: { type: "log", title: { text: heading(x) }, dtick: "D2", tickformat: ",~r" },
    yaxis: { title: { text: y === "loss" ? "loss (nats)" : y } },
  };
  Plotly.react(byId("points"), traces, layout, { displayModeBar: false, responsive: true });
  return nPoints < drawable.length ? `The plot shows a sample of ${nPoints.toLocaleString("en")} of them.` : "";
}

function update() {
  chosen = matchingRows();
  nRows = ROWS_AT_ONCE;
  drawTable();
  const [n, kept, total, unshaded] = [chosen.length, data.n, data.total, data.unshaded].map((count) => count.toLocaleString("en"));
  byId("status").textContent = [
    `${n} of ${kept} trials match.`,
    data.n < data.total ? `This page holds a random sample of the run's ${total} trials.` : "",
    drawPoints(),
    data.unshaded ? `The shaded prompts of the last ${unshaded} did not fit into this page.` : "",
    "Click a point or a row to open its trial.",
  ].filter(Boolean).join(" ");
}

function openTrial(row) {
  opened = valueOf("trial", row);
  byId("title").textContent = valueOf("question_text", row) ?? "One trial";
  const facts = IN_TRIAL.filter((name) => valueOf(name, row) !== undefined).map((name) => [heading(name), written(name, valueOf(name, row))]);
  const [sentences, sources] = JSON.parse(valueOf("sentences", row) ?? "[[], []]");
  facts.splice(1, 0, ...sentences.map((text, number) => [`from ${sources[number]?.slice(0, 30) ?? "no document"}`, text]));
  byId("facts").replaceChildren(...facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", { className: "whole" }, text)]));

  byId("verdict").hidden = opened === undefined;
  for (const input of byId("verdict").elements) input.checked = input.value === (verdicts.get(opened) ?? "");
  const pieces = JSON.parse(valueOf("shaded_prompt", row) ?? "[]");
  byId("shading").hidden = !pieces.length;
  byId("prompt").replaceChildren();
  for (const [text, shade, mark] of pieces) byId("prompt").append(element("span", { className: `shaded s${shade} ${mark}` }, text));
  byId("trial").showModal();
}

function noteVerdict(event) {
  if (event.target.value) verdicts.set(opened, event.target.value);
  else verdicts.delete(opened);
  byId("save").disabled = !verdicts.size;
  byId("count").textContent = `${verdicts.size} checked.`;
}

// Save the reader's verdicts as the file that `attnshare judge --verdicts` takes.
function saveVerdicts() {
  const lines = ["trial,correct", ...[...verdicts].filter(([trial]) => /^\w+$/.test(trial)).map((pair) => pair.join(",")), ""];
  const href = URL.createObjectURL(new Blob([lines.join("\n")], { type: "text/csv" }));
  element("a", { href, download: "verdicts.csv" }).click();
}

// The address report.html#failures opens on the wrong replies.
function followAddress() {
  if (location.hash !== "#failures") return;
  const place = data.columns.verdict?.values.indexOf("wrong") ?? -1;
  if (place >= 0) byId("filters").elements.verdict.value = place;
  update();
  byId("trials").scrollIntoView();
}

async function start() {
  const { trials, library } = byId("explorer").dataset;
  data = JSON.parse(await unpacked(trials));
  document.head.append(element("script", { textContent: await unpacked(library) }));
  addFilters();
  update();
  byId("filters").addEventListener("input", update);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("points").on?.("plotly_click", (event) => openTrial(event.points[0].customdata));
  byId("more").addEventListener("click", () => {
    nRows += 4 * ROWS_AT_ONCE;
    drawTable();
  });
  byId("saving").hidden = !data.columns.trial;
  byId("verdict").addEventListener("change", noteVerdict);
  byId("save").addEventListener("click", saveVerdicts);
  addEventListener("hashchange", followAddress);
  followAddress();
}

start();
