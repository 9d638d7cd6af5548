import pytest

from attnshare.readers.head_lists import read_head_list


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("h.csv", "layer,head,score\n3,1,0.2\n8,10,0.9\n8,1,0.5\n"),
        ("h.json", '[["3-1", 0.2], ["8-10", 0.9], ["8-1", 0.5]]'),
        ("h.yaml", "attn_head_set:\n  - 8-10  # best\n  - 8-1\n  - 3-1\n"),
        ("h.yaml", "model: a-1b\nattn_head_set: 8-10,8-1,3-1\n"),
        ("h.yaml", "- 8.10  # best\n- 8.1\n- [3, 1]\n"),
        ("h.txt", "8.10, 8.1\n3.1\n"),
    ],
)
def test_a_list_is_read_whole_and_best_first(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_head_list(tmp_path / name).by_model == {None: ((8, 10), (8, 1), (3, 1))}
