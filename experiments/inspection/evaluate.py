"""Run `inspect`'s steps on RAMDocs rows or on planted NaturalQuestions prompts, one CSV row each. It resumes.

python -m experiments.inspection.evaluate ramdocs|planted|ranks DATA_FILE OUT_FOLDER COUNT
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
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
from attnshare.questions.rounds import Step, run_to_end, together
from attnshare.questions.style import Style
from attnshare.readers.documents.chunks import read_chunks
from attnshare.readers.tables import records
from attnshare.share import TOP_K, Head
from attnshare.tasks.task import Row
from experiments.inspection.prompts import planted

AT_ONCE = 4  # rows, so that their replies are decoded together
Heads = tuple[Head, ...]


def ramdocs(style: Style, heads: Heads, data: Path) -> Iterator[Step[Row]]:
    """Every fourth row, from the first, was tuned on, and is left out."""
    rows = [row for _, row in records(data, ("question",))]
    for index in np.random.default_rng(0).permutation(len(rows)).tolist():
        if index % 4 and len(rows[index]["documents"]) > 1:
            yield _ramdocs_row(style, heads, index, rows[index])


def _ramdocs_row(style: Style, heads: Heads, index: int, row: Row) -> Step[Row]:
    documents = [row["documents"][i] for i in np.random.default_rng(index).permutation(len(row["documents"]))]
    chunks, question = read_chunks([{"text": document["text"]} for document in documents]), row["question"]
    answers = [None if document["type"] == "noise" else document["answer"] for document in documents]
    counts = Counter(filter(None, answers))
    # Few rows agree. So a row that conflicts also gives one that does not: its commonest answer's, and the noise.
    commonest = max(counts, key=counts.__getitem__, default=None)
    agreeing = [chunk for chunk, answer in zip(chunks, answers, strict=True) if answer in (None, commonest)]
    versions = [Question(question, tuple(some)) for some in (chunks, chunks[::-1], agreeing)]
    steps: list[Step[Any]] = [ask(versions[0], style, heads), relevance(versions[0], style, heads[:TOP_K])]
    steps += [find_conflicts(version, style.tokenizer) for version in versions]
    asked, share, *found = yield from together(steps)
    has_agreeing_part = len(counts) > 1 and counts[commonest or ""] > 1
    said, support = asked.reply, asked.support
    held = [answer for answer in counts if contains(said, [answer])]
    right = np.array([answer == held[0] for answer in answers]) if len(held) == 1 else None
    return {
        "row": index,
        "conflicts": len(counts) > 1,
        "alarm": bool(found[0].groups),
        "alarm_reversed": bool(found[1].groups),
        "alarm_agreeing": bool(found[2].groups) if has_agreeing_part else None,
        "possible": bool(found[0].groups or found[0].possible),
        "possible_agreeing": bool(found[2].groups or found[2].possible) if has_agreeing_part else None,
        "source_right": None if right is None else support.source is not None and bool(right[support.source]),
        "share_right": None if right is None else bool(right[share.argmax()]),
        "chance": None if right is None else round(right.mean(), 3),
    }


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
    if (path := folder / "ramdocs.csv").exists():
        rows = pd.read_csv(path)
        flags |= {
            "source is right": rows["source_right"],
            "top share is right": rows["share_right"],
            "conflict found": rows["alarm"][rows["conflicts"]],
            "false alarm, whole rows": rows["alarm"][~rows["conflicts"]],
            "false alarm, agreeing parts": rows["alarm_agreeing"],
            "conflict or possible one found": rows["possible"][rows["conflicts"]],
            "possible too, whole rows": rows["possible"][~rows["conflicts"]],
            "possible too, agreeing parts": rows["possible_agreeing"],
            "same when reversed": rows["alarm"] == rows["alarm_reversed"],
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
        every = {"ramdocs": ramdocs, "planted": planted_conflicts, "ranks": ranks}[study](
            style, tuple(model.retrieval_heads()), Path(data)
        )
        waiting = islice(every, len(rows), int(count))
        while steps := list(islice(waiting, AT_ONCE)):
            rows += run_to_end(together(steps), model.engine.read)
            path.parent.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(rows).to_csv(path, index=False)
    print(stored_rates(Path(out)).round(3))
    if study == "ramdocs":
        print(f"A chunk picked at random is right: {pd.DataFrame(rows)['chance'].mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
