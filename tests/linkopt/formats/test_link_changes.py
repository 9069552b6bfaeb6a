"""A change picks its element by the link's own numbering or by name, and stored files by theirs."""

import pytest

import linkopt
from edfa_jax.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::edfa_jax.errors.InputWarning")

LINE = """
[channels]
frequency_thz = [193.0, 193.1]

[[element]]
type = "repeat"
count = 2
element = [{ type = "attenuator", loss_db = 1 }]

[[element]]
type = "repeat"
count = 3

[[element.element]]
type = "fiber"
name = "span"
length_km = 70

[[element.element]]
type = "amplifier"
gain_db = 14
"""
"""Its fibers are elements 3, 5 and 7."""


@pytest.fixture
def read(tmp_path):
    def load(more):
        (tmp_path / "line.toml").write_text(LINE + more)
        return linkopt.load(tmp_path / "line.toml")

    return load


def shorten(which):
    return f"[[element.change]]\n{which}\nlength_km = 50\n"


def shortened(link):
    return [number for number, part in enumerate(link.elements, 1) if part.distance_km == 50]


@pytest.mark.parametrize(
    ("change", "number"),
    [
        (shorten("element = 3"), 3),
        (shorten("element = 7"), 7),
        (shorten('element = "Span"\ncopy = 2'), 5),
        ('[[element.change]]\nelement = 7\nname = "last"\n' + shorten('element = "last"'), 7),
        (shorten("number = 1"), 3),
    ],
)
def test_a_change_finds_its_element(read, change, number):
    assert shortened(read(change)) == [number]


def test_a_stored_number_keeps_its_meaning_and_says_so_where_it_could_mislead(read):
    with pytest.warns(InputWarning, match="element 5 of") as caught:
        assert shortened(read(shorten("number = 3"))) == [5]
    assert "ambiguous_number" in [warning.message.diagnostic.code for warning in caught]


def test_stored_changes_that_conflict_keep_their_meaning_with_a_warning(read):
    with pytest.warns(InputWarning) as caught:
        link = read("[[element.change]]\nnumber = 1\nlength_km = 9\n" + shorten("number = 1"))
    assert shortened(link) == [3]
    assert "conflicting_changes" in [warning.message.diagnostic.code for warning in caught]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (shorten("element = 2"), "not in this repeat.* from 3 to 8"),
        (shorten('element = "3"'), "leave the quotes out: `element = 3`"),
        (
            shorten("number = 1") + '[[element.change]]\nelement = "span"\ncopy = 1\nlength_km = 9',
            "element 3 different values of `length_km`",
        ),
        (shorten("element = true"), "not in this repeat"),
        (shorten('element = "spam"'), "Did you mean `span`"),
        (shorten('element = "span"'), "`copy` from 1 to 3"),
        (shorten("element = 3\nnumber = 1"), "no `number`"),
        (shorten(""), "needs `element`"),
        (shorten("number = 7"), "from 1 to 6"),
        (shorten("element = 4"), r"change of element 4 \(amplifier\).*`length_km`"),
        ('[[element]]\ntype = "fiber"', r"element 9 \(fiber\): .*`length_km` is missing"),
        (
            '[[element.element]]\ntype = "repeat"\ncount = 2\nchange = [{ element = 5 }]\n'
            'element = [{ type = "attenuator", loss_db = 1 }]',
            "outermost",
        ),
    ],
)
def test_messages_use_the_links_numbering(read, more, cause):
    with pytest.raises(InputError, match=rf"line\.toml.*{cause}"):
        read(more)


@pytest.mark.parametrize("which", ["number = 1", "element = 3", 'element = "span"\ncopy = 1'])
def test_an_edited_file_gets_changes_by_the_links_numbering(read, which, tmp_path):
    link = read(shorten(which))
    elements = list(link.elements)
    elements[2] = elements[2].replace(length_km=55)
    elements[5] = elements[5].replace(gain_db=15)
    linkopt.save_edited(link.replace(elements=elements), new := tmp_path / "new.toml")
    assert "[[element.change]]\nelement = 6\ngain_db = 15" in new.read_text()
    assert linkopt.load(new).elements == tuple(elements)
