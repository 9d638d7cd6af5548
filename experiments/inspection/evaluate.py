"""Run `inspect`'s steps on RAMDocs rows or on planted NaturalQuestions prompts, one CSV row each. It resumes.

python -m experiments.inspection.evaluate ramdocs|sources|planted|ranks DATA_FILE OUT_FOLDER COUNT
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import attnshare
from attnshare.analysis.statistics.intervals import rate
from attnshare.inspection.conflicts import find_conflicts
from attnshare.judging.published_rule import contains
from attnshare.question import Question
from attnshare.questions.ask import ask
from attnshare.questions.pool import Pool
from attnshare.questions.relevance import relevance
from attnshare.questions.style import Style
from attnshare.readers.documents.chunks import read_chunks
from attnshare.readers.tables import records
from attnshare.rounds import Step, run_to_end, together
from attnshare.share import TOP_K, Head
from attnshare.tasks.task import Row
from experiments.inspection.prompts import planted

AT_ONCE = 4  # rows, so that their replies are decoded together
Heads = tuple[Head, ...]


def _held_out(data: Path) -> Iterator[tuple[int, Row]]:
    """Every fourth row, from the first, was tuned on, and is left out."""
    rows = [row for _, row in records(data, ("question",))]
    for index in np.random.default_rng(0).permutation(len(rows)).tolist():
        if index % 4 and len(rows[index]["documents"]) > 1:
            yield index, rows[index]


def _shuffled(index: int, row: Row) -> tuple[Question, list[str | None]]:
    """Give a row's question with its documents in a random order, and each one's answer."""
    documents = [row["documents"][i] for i in np.random.default_rng(index).permutation(len(row["documents"]))]
    chunks = read_chunks([{"text": document["text"]} for document in documents])
    answers = [None if document["type"] == "noise" else document["answer"] for document in documents]
    return Question(row["question"], tuple(chunks)), answers


def ramdocs_conflicts(style: Style, heads: Heads, data: Path) -> Iterator[Step[Row]]:
    def step(index: int, row: Row) -> Step[Row]:
        question, answers = _shuffled(index, row)
        counts = Counter(filter(None, answers))
        found = yield from find_conflicts(question, style.tokenizer)
        result: Row = {"row": index, "conflicts": len(counts) > 1, "alarm": bool(found.groups)}
        result["possible"] = bool(found.groups or found.possible)
        # Few rows agree. So a row that conflicts also gives one that does not: its commonest answer's, and the noise.
        commonest = max(counts, key=counts.__getitem__, default="")
        if len(counts) > 1 and counts[commonest] > 1:
            agreeing = compress(question.documents, [answer in (None, commonest) for answer in answers])
            found = yield from find_conflicts(question.with_documents(agreeing), style.tokenizer)
            result |= {"alarm_agreeing": bool(found.groups), "possible_agreeing": bool(found.groups or found.possible)}
        return result

    return starmap(step, _held_out(data))


def ramdocs_sources(style: Style, heads: Heads, data: Path) -> Iterator[Step[Row]]:
    def step(index: int, row: Row) -> Step[Row]:
        question, answers = _shuffled(index, row)
        steps: list[Step[Any]] = [ask(question, style, heads), relevance(question, style, heads[:TOP_K])]
        asked, share = yield from together(steps)
        held = [answer for answer in set(answers) if answer and contains(asked.reply, [answer])]
        if len(held) != 1:
            return {"row": index}
        right, source = np.array([answer == held[0] for answer in answers]), asked.support.source
        found = {"source_right": source is not None and bool(right[source]), "share_right": bool(right[share.argmax()])}
        return {"row": index, **found, "chance": round(right.mean(), 3)}

    return starmap(step, _held_out(data))


def planted_conflicts(style: Style, heads: Heads, data: Path) -> Iterator[Step[Row]]:
    def step(case: Any) -> Step[Row]:
        found = yield from find_conflicts(
            Question(case.question.text, tuple(read_chunks(case.chunks))), style.tokenizer
        )
        row = {"question": case.index, "kind": case.kind}
        for suffix, groups in (("", found.groups), ("_possible", [*found.groups, *found.possible])):
            row[f"alarm{suffix}"] = bool(groups)
            row[f"found{suffix}"] = any({"gold", "copy"} <= {member.id for member in group} for group in groups)
        return row

    return map(step, planted(data, "test", 60))


def ranks(style: Style, heads: Heads, data: Path) -> Iterator[Step[Row]]:
    def step(case: Any) -> Step[Row]:
        chunks, question = read_chunks(case.chunks), case.question.text
        scores = {"rank": (yield from relevance(Question(question, tuple(chunks)), style, heads[:TOP_K]))}
        scores["bm25_rank"] = Pool(chunks).scores(question)
        right = np.array([chunk.id in ("gold", "copy") for chunk in chunks])
        return {"question": case.index} | {
            name: 1 + int(right[np.argsort(-score, kind="stable")].argmax()) for name, score in scores.items()
        }

    return (step(case) for split in ("develop", "test") for case in planted(data, split, 60) if case.kind != "conflict")


def stored_rates(folder: Path) -> pd.DataFrame:
    flags: dict[str, pd.Series] = {}
    if (path := folder / "sources.csv").exists():
        rows = pd.read_csv(path)
        flags |= {"source is right": rows["source_right"], "top share is right": rows["share_right"]}
    if (path := folder / "ramdocs.csv").exists():
        rows = pd.read_csv(path)
        flags |= {
            "conflict found": rows["alarm"][rows["conflicts"]],
            "false alarm, whole rows": rows["alarm"][~rows["conflicts"]],
            "false alarm, agreeing parts": rows["alarm_agreeing"],
            "conflict or possible one found": rows["possible"][rows["conflicts"]],
            "possible too, whole rows": rows["possible"][~rows["conflicts"]],
            "possible too, agreeing parts": rows["possible_agreeing"],
        }
    if (path := folder / "planted.csv").exists():
        rows = pd.read_csv(path)
        flags["planted conflict found"] = rows["found"][rows["kind"] == "conflict"]
        flags["false alarm, planted"] = rows["alarm"][rows["kind"] != "conflict"]
        flags["planted conflict or possible one found"] = rows["found_possible"][rows["kind"] == "conflict"]
        flags["possible too, planted"] = rows["alarm_possible"][rows["kind"] != "conflict"]
    if (path := folder / "ranks.csv").exists():
        rows = pd.read_csv(path)
        flags |= {f"{name} within {k}": rows[name] <= k for name in ("rank", "bm25_rank") for k in (1, 3)}
    known = {name: column.dropna().astype(bool) for name, column in flags.items()}
    return pd.DataFrame(
        {name: {"n": len(column)} | rate("rate", column, column.index.to_series()) for name, column in known.items()}
    ).T


def main(study: str, data: str, out: str, count: str) -> None:
    path, model = Path(out) / f"{study}.csv", attnshare.Model()
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    if len(rows) < int(count):
        tokenizer = model.prompt_tokenizer
        style = Style(tokenizer, tokenizer.uses_chat(None), lead_in="", max_new_tokens=48, stop=("\n",))
        studies = {
            "ramdocs": ramdocs_conflicts,
            "sources": ramdocs_sources,
            "planted": planted_conflicts,
            "ranks": ranks,
        }
        every = studies[study](style, tuple(model.retrieval_heads()), Path(data))
        waiting = islice(every, len(rows), int(count))
        while steps := list(islice(waiting, AT_ONCE)):
            rows += run_to_end(together(steps), model.engine.read)
            path.parent.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(rows).to_csv(path, index=False)
    print(stored_rates(Path(out)).round(3))
    if study == "sources":
        print(f"A chunk picked at random is right: {pd.DataFrame(rows)['chance'].mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
