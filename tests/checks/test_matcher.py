import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalmatrix.suites import matcher
from evalmatrix.yamlfiles.reading import parse_yaml
from evalmatrix.yamlfiles.writing import to_yaml

KEYS = st.sampled_from([*matcher.OPERATORS, "a", "b"])
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=6)
)


def values(keys):
    return st.recursive(
        SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=8
    )


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (1, 1.0, True),
        ("1", "1", 1),
        (None, None, matcher.MISSING),
        ("é", "e\u0301", "É"),
        ({"a": 1}, {"a": 1, "b": 2}, {"b": 2}),
        ([{"a": 1}], [{"a": 1, "b": 2}], [{"a": 1}, {"a": 1}]),
        ({"one_of": [None, {"absent": True}]}, matcher.MISSING, 0),
        ({"regex": "^A"}, "AB", "BA"),
        ({"range": [1, 2]}, 2, True),
        ({"range": [None, 2]}, -5, "1"),
        ({"absent": False}, None, matcher.MISSING),
        ({"contains": "ab"}, "CAB", "ba"),
        ({"contains": {"a": 1}}, [0, {"a": 1}], []),
        ({"exactly": {"range": 1}}, {"range": 1}, {"range": 1, "b": 2}),
        ({"not": "x"}, "y", "x"),
        ({"any_order": [{"a": 1}, {"a": 1, "b": 2}]}, [{"a": 1, "b": 2}, {"a": 1}], [{"a": 1, "b": 2}, {"a": 2}]),
        ({"any_order": [1, 1, 2]}, [2, 1, 1], [2, 2, 1]),
        ({"any_order": [1]}, [1], [1, 2]),
        ({"same_text": "San Francisco, CA"}, "san francisco ca.", "San Francisco"),
        ({"a": 1, "nothing_else": True}, {"a": 1, "b": None}, {"a": 1, "b": 2}),
    ],
)
def test_patterns(pattern, yes, no):
    assert matcher.matches_value(pattern, yes)
    assert not matcher.matches_value(pattern, no)


def test_a_field_may_be_named_like_an_operator():
    assert matcher.matches(matcher.checked({"range": "A1:B2"}), {"range": "A1:B2"})


@given(st.dictionaries(KEYS, values(KEYS), max_size=3), st.dictionaries(KEYS, values(KEYS), max_size=3))
def test_any_pattern_is_refused_or_gives_an_answer_that_it_can_explain(pattern, value):
    try:
        matcher.checked(pattern)
    except ValueError as error:
        assert str(error)
    else:
        assert matcher.matches(pattern, value) == (not list(matcher.differences(pattern, value)))


@given(values(KEYS))
def test_every_value_matches_itself_exactly(value):
    assert matcher.matches_value({"exactly": value}, value)


@given(values(st.text(max_size=4)) | st.sampled_from(["1e3", "NO", "12:30", "-.5", "a #1", "01", " x\n y ", "~"]))
def test_what_is_written_reads_back_the_same(value):
    assert parse_yaml(to_yaml({"value": value}, "A comment.").decode(), "file") == ({"value": value}, [])
