"""What a notebook shows."""

import numpy as np

from edfa_jax.display import html_table


def test_all_text_in_a_table_is_escaped():
    table = html_table("<i>", ["<b>"], [["<script>"]])
    assert not any(tag in table for tag in ("<i>", "<b>", "<script>"))
    assert "&lt;script&gt;" in table


def test_a_long_table_is_cut_and_says_so():
    assert "more" not in html_table("", ["n"], [[n] for n in range(12)])
    table = html_table("", ["n"], [[n] for n in range(1012)])
    assert "<td>11</td>" in table
    assert "<td>12</td>" not in table
    assert "1,000 more rows" in table


def test_numbers_are_short_and_missing_ones_are_empty():
    table = html_table("", list("abcd"), [[np.float32(191.35), 1234567, np.nan, None]])
    assert "<td>191.35</td><td>1234567</td><td></td><td></td>" in table
