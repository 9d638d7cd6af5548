// The reader's own verdicts. The browser keeps each under a digest of its trial and reply, and keeps no text.
const marks = new Map(); // by digest
const storageKey = (digest) => `attnshare verdict ${digest}`;
let marksLast = true;

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    marksLast = false;
  }
}

function loadMarks() {
  withStorage((storage) => {
    for (const digest of data.columns.digest?.values ?? []) {
      const mark = storage.getItem(storageKey(digest));
      if (mark) marks.set(digest, mark);
      else marks.delete(digest);
    }
  });
}

// A verdict that `attnshare judge` has stored stands until the reader gives another.
const markOf = (row) => marks.get(valueOf("digest", row)) ?? valueOf("verdict_by_user", row);

function setMark(row, mark) {
  const digest = valueOf("digest", row);
  if (mark) marks.set(digest, mark);
  else marks.delete(digest);
  withStorage((storage) => (mark ? storage.setItem(storageKey(digest), mark) : storage.removeItem(storageKey(digest))));
}

const markedRows = () => (data.columns.digest ? everyRow().filter(markOf) : []);

function showMarkCount() {
  const count = markedRows().length;
  byId("save").disabled = !count;
  const warning = marksLast ? "" : " This browser keeps nothing for the page, so save them before you leave.";
  byId("count").textContent = count ? `${count} checked.${warning}` : "Open a reply to mark it as right or wrong.";
}

// Save the file that `attnshare judge --verdicts` takes.
function saveMarks() {
  const lines = markedRows().filter((row) => /^\w+$/.test(valueOf("trial", row))).map((row) => `${valueOf("trial", row)},${markOf(row) === "right"}`);
  const href = URL.createObjectURL(new Blob([["trial,correct", ...lines, ""].join("\n")], { type: "text/csv" }));
  element("a", { href, download: "verdicts.csv" }).click();
}
