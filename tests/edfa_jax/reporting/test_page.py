"""The HTML page that all reports share."""

import re

from matplotlib.figure import Figure

from edfa_jax.reporting import page
from edfa_jax.reporting.drawing import literal, to_png

HOSTILE = '<script>"$\\oops$'


def test_users_text_stays_text_and_the_page_needs_no_other_file():
    figure = Figure(figsize=(2, 1))
    figure.suptitle(literal(HOSTILE))
    blocks = [
        HOSTILE,
        page.PageTable([HOSTILE], [[HOSTILE]]),
        page.Picture(to_png(figure), HOSTILE),
    ]
    html = page.render(
        HOSTILE,
        HOSTILE,
        [page.Section(HOSTILE, blocks), page.Section("Nothing to say", [])],
        {HOSTILE: HOSTILE},
        headlines={HOSTILE: HOSTILE},
        warnings=[HOSTILE],
    )
    assert "<script" not in html
    assert html.count("&lt;script&gt;&#34;") == 14
    assert "Nothing to say" not in html
    assert re.findall(r'(?:src|href)="(.{14})', html) == ["data:image/png"]


def test_names_in_backticks_are_set_as_code_and_words_are_aligned_left():
    table = page.PageTable(["step", "device", "dB"], [[1, "Lille", "-0.5 ± 0.1"]])
    html = page.render("", "Set `<b>`.", [page.Section("Steps", ["One ` alone.", table])], {})
    assert "Set <code>&lt;b&gt;</code>.</p>" in html and "<p>One ` alone.</p>" in html
    assert '<td class="words">Lille</td><td>-0.5 ± 0.1</td>' in html
