import pytest

from refetch.config.layout import Layout
from refetch.feeds.records import RecordReader


def named(tags, id="tags[].id", key="tags[].slug"):
    also = [{"type": "tag", "id": id, "key": key}]
    layout = Layout(resource_type="post", fields={"items": "@", "id": "id"}, also=also)
    return [(change.id, change.key) for change in RecordReader(layout).changes({"id": 1, "tags": tags})[1:]]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ([{"id": 7, "slug": "seven"}, {"id": "x", "slug": "ex"}], [("7", "seven"), ("x", "ex")]),
        ([{"id": 7}, {"id": 8, "slug": "eight"}], [("7", None), ("8", None)]),
        ([{"id": {}, "slug": "none"}, {"id": 8, "slug": "eight"}], [("8", "eight")]),
        ([{"id": 7}, {"id": "7"}], [("7", None)]),
        ([], []),
        (None, []),
    ],
)
def test_an_also_path_may_give_a_list_of_ids_and_one_of_their_keys(tags, expected):
    assert named(tags) == expected


def test_no_id_of_a_long_list_is_left_out():
    assert named(list(range(20_000)), id="tags", key="") == [(str(id), None) for id in range(20_000)]
