import pytest

from refetch.core.url_paths import is_under, matches, segments


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/", ()),
        ("//a//b/?c=/../d", ("a", "b")),
        ("/%61/b%2Fc/%C3%A9", ("a", "b/c", "é")),
        ("/.well-known/.../a./100%", (".well-known", "...", "a.", "100%")),
        ("/%ff", ("\udcff",)),
        ("/a?route=/b", ("a",)),
        ("/index.php?x=1&rest_route=%2Fwp%2Fv2/", ("/index.php?rest_route=", "wp", "v2")),
        ("/?rest_route=/first&rest_route=/last", ("/?rest_route=", "last")),
        ("/?rest_route=/first&rest_route=", ("/?rest_route=",)),
        ("/?rest_route=/a/%2e%2e/b", None),
    ],
)
def test_the_segments_of_a_target(target, expected):
    assert segments(target, ["rest_route"]) == expected


@pytest.mark.parametrize("dots", [".", "..", "%2e", ".%2E", "%252e%252e", "%2525252e", "..;a", "..%00", "..%20"])
def test_a_path_with_a_dot_segment_has_no_segments(dots):
    for before in "/", "\\", "%2f", "%5C":
        for after in "", "/b", "\\b", "%2Fb", "?b":
            assert segments(f"/a{before}{dots}{after}") is None


def test_only_whole_segments_match():
    assert is_under(("a",), ("a",)) and is_under(("a", "b"), ("a",)) and is_under(("a",), ())
    assert not is_under(("ab",), ("a",)) and not is_under(("a",), ("a", "b"))
    assert matches(("a", "1"), ("a", "*"))
    assert not any(matches(path, ("a", "*")) for path in [("a",), ("a", "1", "b"), ("b", "1"), ("*", "1")])
