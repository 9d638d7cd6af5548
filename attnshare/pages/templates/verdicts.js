// Gather the reader's verdicts, and save them as the file that `attnshare judge --verdicts` takes.
const save = document.getElementById("save");

function verdicts() {
  const marked = [...document.querySelectorAll("[data-trial] input:checked")].filter((input) => input.value);
  return marked.map((input) => `${input.closest("[data-trial]").dataset.trial},${input.value}`);
}

document.addEventListener("change", () => {
  save.disabled = verdicts().length === 0;
  document.getElementById("count").textContent = `${verdicts().length} checked.`;
});

save?.addEventListener("click", () => {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([["trial,correct", ...verdicts(), ""].join("\n")], { type: "text/csv" }));
  link.download = "verdicts.csv";
  link.click();
});
