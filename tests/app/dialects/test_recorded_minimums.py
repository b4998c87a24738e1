"""The annotation with the minimums that a gang last met."""

import pytest

from app.dialects.workloads.recorded_minimums import format_minimums, read_minimums

RECORDS = {"4": ((4, 0),), "0+2/8": ((0, 2), (8, 0)), "3+1/0+2/1": ((3, 1), (0, 2), (1, 0))}


@pytest.mark.parametrize(("text", "minimums"), RECORDS.items())
def test_a_record_is_read_as_it_was_written(text, minimums):
    assert read_minimums(text) == minimums
    assert format_minimums(minimums) == text


@pytest.mark.parametrize("text", ["", "four", "4/", "-1", "4+", "9" * 5000])
def test_other_text_is_no_record(text):
    assert read_minimums(text) == ()
