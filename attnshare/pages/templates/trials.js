// The explorer's data, and how its values are written. A user's text reaches the page only as text nodes.
const HEADINGS = {
  question_text: "question", output: "reply", expected: "expected", reply_source: "source", n_tokens: "tokens",
  thought_outcome: "in the thought", needle_index: "needle", preferred: "the model preferred", prefers: "whose value",
  source_sentence: "its sentence", support: "by its documents", mark: "your verdict", trial: "id",
};
let data;

const byId = (id) => document.getElementById(id);
const heading = (name) => HEADINGS[name] ?? name;
const counted = (count) => count.toLocaleString("en");
const everyRow = () => Array.from({ length: data.n }, (_, row) => row);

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
  if (name === "risk") return `${Math.round(100 * value)}%`;
  if (typeof value === "number") return value.toLocaleString("en", { maximumSignificantDigits: value % 1 ? 3 : 21 });
  if (name === "diagnosis") return data.words[value] ?? value;
  if (name === "thought_outcome") return value.replaceAll("_", " ");
  return value.trim() ? value : "(nothing)";
}
