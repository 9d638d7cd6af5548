// The dialog that shows one trial.
const IN_TRIAL = [
  "output", "expected", "preferred", "verdict", "diagnosis", "note", "risk", "reply_source", "source_sentence", "thought",
  "thought_outcome", "prefers", "loss", "share", "model", "variant", "condition", "length", "n_tokens", "depth", "rivals",
  "needle_index", "trial",
];
const FLAGGED = ["unsupported", "contradicted"];
let openRow = null;

function sentenceParts([text, source, verdict, passage]) {
  const from = source ? `From “${source}”.` : "";
  if (!FLAGGED.includes(verdict)) {
    const words = verdict === "no_claim" ? "It claims nothing." : verdict ? "Supported." : "";
    return element("p", { className: "whole" }, text, " ", element("span", { className: "quiet" }, `${words} ${from}`));
  }
  const card = (title, content) => element("div", { className: "card" }, element("p", { className: "quiet" }, title), content);
  return element("div", { className: "sides" }, card(`This sentence is ${verdict}:`, element("mark", {}, text)), card("The nearest passage:", passage ?? "(not kept)"));
}

function shadedPiece([text, shade, mark]) {
  const piece = element("span", { className: `shaded ${mark}` }, text);
  piece.style.setProperty("--shade", shade ** 1.5 / 3);
  return piece;
}

function showTrial(row) {
  openRow = row;
  byId("title").textContent = valueOf("question_text", row) ?? "One trial";
  const facts = IN_TRIAL.filter((name) => valueOf(name, row) !== undefined).flatMap((name) => [
    element("dt", {}, heading(name)),
    element("dd", { className: "whole" }, written(name, valueOf(name, row))),
  ]);
  byId("facts").replaceChildren(...facts);

  byId("verdict").hidden = valueOf("digest", row) === undefined;
  for (const input of byId("verdict").elements) input.checked = input.value === (markOf(row) ?? "");

  const sentences = JSON.parse(valueOf("sentences", row) ?? "[]");
  const isWorthShowing = sentences.length > 1 || valueOf("support", row) === "unsupported";
  byId("sentences").replaceChildren(...(isWorthShowing ? sentences.map(sentenceParts) : []));
  byId("rates").hidden = valueOf("risk", row) === undefined;

  const command = valueOf("replay", row);
  byId("replay").hidden = command === undefined;
  byId("command").textContent = command ? `${command} --trial ${valueOf("trial", row)}` : "";
  byId("copy").textContent = "Copy";

  const pieces = JSON.parse(valueOf("shaded_prompt", row) ?? "[]");
  byId("shading").hidden = !pieces.length;
  byId("prompt").replaceChildren();
  for (const piece of pieces) byId("prompt").append(shadedPiece(piece));
  if (!byId("trial").open) byId("trial").showModal();
}

// The command is selected too, for a browser that does not let a page write to the clipboard.
async function copyCommand() {
  getSelection().selectAllChildren(byId("command"));
  byId("copy").textContent = await navigator.clipboard?.writeText(byId("command").textContent).then(() => "Copied", () => "") || "Selected";
}
