import numpy as np
import pytest

from attnshare.inspection.cleaning import clean
from attnshare.inspection.conflicts import Member
from attnshare.inspection.preference import greatest
from attnshare.inspection.saving import write_records
from attnshare.readers.documents.chunks import read_chunks


def cleaned(dates, **options):
    """b and d conflict, and b draws the most attention."""
    chunks = read_chunks([{"id": id, "text": id, "Date": dates.get(id)} for id in "abcd"])
    group = [Member(chunks[1], frozenset("d"), [], ""), Member(chunks[3], frozenset("b"), [], "")]
    records = clean(chunks, np.array([0.1, 0.5, 0.3, 0.1]), [group], **{"keep": None, "prefer": None} | options)
    return [(record["id"], record["conflicts_with"]) for record in records]


def test_a_conflict_is_kept_and_flagged_even_through_a_cut():
    assert cleaned({}) == [("b", ["d"]), ("d", ["b"]), ("c", []), ("a", [])]
    assert cleaned({}, keep=1) == [("b", ["d"]), ("d", ["b"])]


def test_the_preferred_chunk_wins_whatever_its_share():
    assert cleaned({"b": "2023-12-01", "d": "2024-01-15"}, prefer="date", keep=2) == [("d", []), ("c", [])]


@pytest.mark.parametrize(
    ("dates", "cause"),
    [({"b": "2024"}, "no value"), ({"b": 1, "d": 1}, "tied"), ({"b": "01/02/2024", "d": "02/01/2024"}, "two ways")],
)
def test_what_a_field_cannot_settle_stays_flagged(dates, cause, caplog):
    assert cleaned(dates, prefer="date") == cleaned({})
    assert cause in caplog.text


@pytest.mark.parametrize(
    "ascending",
    [
        ("9", "10"),
        (1.15, 1.9),
        ("v1.9", "v1.10"),
        ("1.9.3", "1.10.0"),
        ("2,5", "10,1"),
        ("config-v9.yaml", "config-v10.yaml"),
        ("gateway-2024.yaml", "gateway-2025.yaml"),
        ("2024-02-11", "2024-11-02"),
        ("31/12/2023", "15/01/2024"),
        ("31.12.2023", "15.01.2024"),
        ("12/31/23", "1/15/24"),
        ("9 September 2023", "Apr 2, 2024"),
        ("2024-05-01T12:00:00+02:00", "2024-05-01T11:00:00Z"),
    ],
)
def test_values_are_ordered_as_what_they_are_and_not_as_text(ascending):
    assert greatest(ascending) == [1] and greatest(ascending[::-1]) == [0]


@pytest.mark.parametrize("values", [("1.9", "1.10"), ("old", "new"), ("March", "May")])
def test_values_without_one_order_are_not_guessed(values):
    with pytest.raises(ValueError, match="two ways|not all"):
        greatest(values)


def test_a_written_csv_holds_no_formula_and_reads_back_the_same(tmp_path):
    texts = ["=1+1", "- a list", "'=quoted", "plain"]
    write_records([{"id": str(i), "text": text} for i, text in enumerate(texts)], tmp_path / "c.csv")
    assert ",=" not in (tmp_path / "c.csv").read_text()
    assert [chunk.text for chunk in read_chunks([tmp_path / "c.csv"])] == texts


def test_an_id_of_0_is_written_unchanged():
    assert clean(read_chunks([{"id": 0, "text": "a"}]), np.ones(1), [], None, None)[0]["id"] == 0


@pytest.mark.parametrize(
    ("field", "newer", "kept"), [("version", "1.10", "d"), ("version", "1.11", "d"), ("v", "1.10", "bd")]
)
def test_a_json_number_is_read_and_written_as_it_is_spelt(tmp_path, field, newer, kept):
    lines = [f'{{"id": "{id}", "text": "t", "{field}": {value}}}' for id, value in (("b", "1.9"), ("d", newer))]
    (tmp_path / "c.jsonl").write_text("\n".join(lines))
    old, new = read_chunks([tmp_path / "c.jsonl"])
    group = [Member(old, frozenset("d"), [], ""), Member(new, frozenset("b"), [], "")]
    records = clean([old, new], np.ones(2), [group], None, field)
    assert "".join(record["id"] for record in records) == kept
    for name in ("out.jsonl", "out.csv"):
        write_records(records, tmp_path / name)
        assert f"{newer}," in (tmp_path / name).read_text()
