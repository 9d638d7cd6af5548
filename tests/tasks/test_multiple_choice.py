import pytest

from attnshare.errors import AttnshareError
from attnshare.prompt import indices
from attnshare.readers.data.questions import read_multiple_choice
from attnshare.readers.data.source import Data
from attnshare.tasks.multiple_choice import MultipleChoice, picked_number
from tests.models import generated

CLEAN = "question,choice0,choice1,choice2,choice3,answer\nWhich?,None,NA,007,1.50,2\n"


def read_questions(path):
    return [(row.text, row.choices, row.right_option + 1) for row in read_multiple_choice(Data(path))]


def write(tmp_path, text, name="questions.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CLEAN),
        ("saved.CSV", "\ufeffMy quiz\n\nQuestion;A;B;C;D;Answer\r\n;;;;;\r\nWhich?;None;NA;007;1.50;c\r\n"),
        ("list.jsonl", '{"question": "Which?", "choices": ["None", "NA", "007", "1.50"], "answer": 2}\n\n'),
    ],
)
def test_cells_stay_the_text_that_they_are(tmp_path, name, text):
    assert read_questions(write(tmp_path, text, name)) == [("Which?", ("None", "NA", "007", "1.50"), 3)]


@pytest.mark.parametrize(
    "row",
    ["Which?,a,b,c,d,4", "Which?,a,b,c,d,", "Which?,a,b,c", "Which?,a,b,c,,D", "Which?,a,,c,d,1", "x,a,b,c,d,1,2"],
)
def test_a_malformed_row_is_named(tmp_path, row):
    with pytest.raises(AttnshareError, match="questions.csv, line 3"):
        read_questions(write(tmp_path, CLEAN + row))


def test_prompts_are_the_protocols_and_only_the_gap_differs(tmp_path, tokenizer, engine):
    conditions = ["masked", "text", "whitespace"]
    task = MultipleChoice(data=write(tmp_path, CLEAN), gaps=[0, 50], conditions=conditions, chat_template=False)
    prompts = []
    rows = task.measure(tokenizer, task.units(), lambda batch: prompts.extend(batch) or engine.read(batch))
    head = "# Problem Description\nWhich?\n# Others\n"
    tail = (
        "\n# Question\nChoose the option that best satisfies the problem description.\n1. None\n2. NA\n3. 007\n"
        "4. 1.50\nGive only the number for the correct option.\n# Answer\nThe correct option is"
    )
    none, masked, text, spaces = prompts[1], prompts[2], prompts[4], prompts[6]
    assert tokenizer.decode(none.ids) == head + tail
    assert tokenizer.decode(spaces.ids) == head + " " * 50 + tail
    assert masked.ids == text.ids and len(text.ids) == len(none.ids) + 50 and not text.masked
    assert tuple(t for i, t in enumerate(masked.ids) if i not in indices(masked.masked)) == none.ids
    for row, prompt in ((rows[0], none), (rows[3], text), (rows[5], spaces)):
        digits = [int(c) for c in tokenizer.decode(generated(engine.model, prompt.ids, 8)) if c in "1234"]
        assert (row["choice"], row["correct"]) == ((digits or [None])[0], digits[:1] == [3])


def test_any_number_of_options(tmp_path):
    five, three = read_questions(write(tmp_path, "question,A,B,C,D,E,answer\nOne?,a,b,c,d,e,E\nTwo?,a,b,c,,,c\n"))
    assert (len(five[1]), five[2], len(three[1]), three[2]) == (5, 5, 3, 3)
    assert (picked_number("is 5.", 5), picked_number("5, no: 2", 3), picked_number(" 10.", 10)) == (5, 2, 10)
