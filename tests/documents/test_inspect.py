import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import attnshare
from attnshare.defaults import MODEL
from attnshare.documents import attribution, calibration
from attnshare.documents.asking import Asker
from attnshare.documents.chunks import read_chunks
from attnshare.documents.conflicts import find_conflicts
from attnshare.model.model import Model
from attnshare.tasks.passages import Passage
from tests.models import eager, generated
from tests.samples import write_lines

NOTES = Path(__file__).parents[2] / "examples/notes"
CHUNKS = [
    {"id": key, "title": key, "text": f"The code of the {key} is {i}."}
    for i, key in enumerate(["apple", "river", "stone"])
]


def test_answer_shares_and_loss_follow_from_the_model(folder, tokenizer, engine, monkeypatch):
    found = attnshare.inspect(CHUNKS, question="the code of the river", answer="1", model=folder)
    asker, passages = Asker(tokenizer, engine.read), [Passage(c["title"], c["text"]) for c in CHUNKS]
    long, *shorts = (asker.scoring(found.question, own, ["1"]) for own in (passages, *([p] for p in passages)))
    assert (
        found.answer
        == tokenizer.text(generated(engine.model, asker.answering(found.question, passages).ids, 48))
        .strip()
        .split("\n")[0]
    )
    assert found.loss == pytest.approx(
        max(eager(engine.model, short)[0] for short in shorts) - eager(engine.model, long)[0], abs=1e-4
    )

    asked, blank = attribution.share_prompts(asker, found.question, passages)
    assert tokenizer.text([asked.ids[i] for i in asked.rows]).strip() == found.question
    top = tuple(np.transpose(calibration.calibrate(asker)[:8]))
    own, prior = (np.array([m[top].mean() for m in eager(engine.model, p, (4,))[2].values()]) for p in (asked, blank))
    excess = np.maximum(own - prior, 0.01 * own)
    np.testing.assert_allclose(found.chunks.share, excess / excess.sum(), atol=1e-3)

    monkeypatch.setattr(calibration, "calibrate", lambda _: pytest.fail("the heads were not cached"))
    assert attnshare.inspect(CHUNKS, question=found.question, model=folder).answer == found.answer


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--write", "c.jsonl"], "among the inputs"),
        (["--write", "x.txt"], "must be a file named .jsonl or .csv"),
        (["--prefer", "titel"], "Did you mean 'title'"),
        (["--keep", "0"], "keep must be"),
        (["long.txt"], "has a 2,048-token window"),
    ],
)
def test_mistakes_are_refused_and_inputs_left_alone(folder, cli, arguments, message):
    before = write_lines(Path("c.jsonl"), CHUNKS).read_bytes()
    Path("long.txt").write_text("apple " * 3000)
    status, _, errors = cli("inspect", "c.jsonl", "--question", "why", "--model", folder, *arguments)
    assert status == 2 and message in errors and Path("c.jsonl").read_bytes() == before


def test_markup_stays_text_in_the_terminal(folder, cli):
    write_lines(Path("c.jsonl"), [{"id": "[bold]a[/bold]", "title": "\x1b[2J[/oops]", "text": "one"}, {"text": "two"}])
    status, output, _ = cli("inspect", "c.jsonl", "--question", "why", "--model", folder)
    assert status == 0 and "[bold]a[/bold]" in output and "[/oops]" in output and "\x1b" not in output


@pytest.mark.hub
def test_an_old_and_a_new_config_conflict_only_where_the_question_meets_their_difference(cli):
    shutil.copytree(NOTES, "notes")
    question = "What is the request timeout of the payment gateway?"
    found = json.loads(
        cli("inspect", "notes", "--question", question, "--answer", "75 seconds", "--json", "--write", "out.jsonl")[1]
    )
    assert found["loss"] > 0
    assert [chunk["id"] for chunk in found["chunks"]] == sorted(path.name for path in NOTES.iterdir())
    assert max(found["chunks"], key=lambda chunk: chunk["share"])["id"].startswith("gateway")
    assert found["conflicts"] == [["gateway-2024.yaml", "gateway-2025.yaml"]]
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["conflicts_with"]
    assert attnshare.inspect("notes", question="Which region does the payment gateway run in?").conflicts == []


@pytest.mark.hub
@pytest.mark.parametrize(("seconds", "conflicts"), [(75, [["a", "b"]]), (30, [])])
def test_chunks_in_other_words_conflict_only_if_their_answers_differ(seconds, conflicts):
    texts = {
        "a": "Requests to the payment gateway time out after 30 seconds.",
        "b": f"As of last spring, the payment gateway request timeout is {seconds} seconds for every client.",
        "c": "Backups are kept for 14 days.",
    }
    chunks = [{"id": id, "text": text} for id, text in texts.items()]
    assert (
        attnshare.inspect(chunks, question="What is the request timeout of the payment gateway?").conflicts == conflicts
    )


@pytest.mark.hub
def test_a_chunk_on_a_nearby_subject_is_no_conflict_however_much_attention_it_draws():
    model = Model(MODEL)
    asker, question = Asker(model.prompt_tokenizer, model.engine.read), "Who leads the search team in Marlow?"
    first = {"text": "The search team in Marlow is led by Priya Raman, who joined last year."}
    nearby = {"text": "Lunch in Marlow comes from Okafor, and every team should search the menu early."}
    rival = {"text": "Since the reorganisation, Tom Okafor leads the search team at our Marlow office."}
    found = [find_conflicts(asker, question, read_chunks([first, other]), np.ones(2) / 2) for other in (nearby, rival)]
    assert list(map(len, found)) == [0, 1]
