"""Which elements share their settings: in repeats, in nested repeats, and through link files."""

import subprocess
import sys
from collections import defaultdict

import pytest

import linkopt
from edfa_jax import InputError
from linkopt import Amplifier, Channels, Link, repeat
from linkopt.elements.repeats import with_numbered_ties

PLAN = Channels(frequency_thz=[193.0])
AMPLIFIER = Amplifier(gain_db=1, optimize_tilt_db=[-2, 2])
NESTED = """# A loop
[channels]
frequency_thz = [193.0]

[[element]]
type = "repeat"
count = 2
tied = {outer}

[[element.element]]
type = "repeat"
count = 2
tied = {inner}

[[element.element.element]]
type = "amplifier"
gain_db = 1

[[element.element]]
type = "amplifier"
gain_db = 2
"""


def tied_groups(elements):
    """The positions of the elements that share each tie."""
    groups = defaultdict(list)
    for position, element in enumerate(elements):
        groups[element.tie].append(position)
    return sorted(group for tie, group in groups.items() if tie)


@pytest.mark.parametrize(
    ("outer", "inner", "groups"),
    [
        (False, False, []),
        (False, True, [[0, 1], [3, 4]]),
        (True, False, [[0, 3], [1, 4], [2, 5]]),
        (True, True, [[0, 1, 3, 4], [2, 5]]),
    ],
)
def test_nested_repeats_tie_alike_in_python_and_in_files(outer, inner, groups, tmp_path):
    group = [*repeat([AMPLIFIER], count=2, tied=inner), AMPLIFIER]
    assert tied_groups(repeat(group, count=2, tied=outer)) == groups

    path = tmp_path / "loop.toml"
    path.write_text(NESTED.format(outer=str(outer).lower(), inner=str(inner).lower()))
    link = linkopt.load(path)
    assert tied_groups(link.elements) == groups
    linkopt.save(link, tmp_path / "written.toml")
    assert linkopt.load(tmp_path / "written.toml") == link

    tilted = linkopt.set_all(link, tilt_db=1)
    linkopt.save_edited(tilted, edited := tmp_path / "edited.toml")
    assert linkopt.load(edited) == tilted and "# A loop" in edited.read_text()


def test_an_inner_tie_ends_at_each_copy_of_two_repeats_around_it():
    elements = repeat(repeat(repeat([AMPLIFIER], count=2, tied=True), count=2), count=2)
    assert tied_groups(elements) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_tie_that_the_user_named_holds_across_any_repeat():
    group = [AMPLIFIER.replace(tie="boosters"), AMPLIFIER]
    elements = repeat(group, count=2) + repeat(group, count=2, tied=True)
    assert tied_groups(elements) == [[0, 2, 4, 6], [5, 7]]


def test_repeats_of_different_programs_never_share_a_tie():
    # Each program's first repeat: a count of the calls would name both ties alike.
    code = (
        "from linkopt.elements import Attenuator; from linkopt.elements.repeats import repeat\n"
        "print(repeat([Attenuator(loss_db=1)], count=2, tied=True)[0].tie)"
    )
    names = {subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}
    assert len(names) == 2


def test_ties_by_name_join_earlier_ones_and_are_saved(tmp_path):
    link = Link(PLAN, [AMPLIFIER.replace(name=name) for name in ("a", "b", 'c "x"', "d")])
    link = linkopt.tie(linkopt.tie(link, "a", "b"), "b", 'c "x"')
    assert tied_groups(link.elements) == [[0, 1, 2]]
    linkopt.save(link, tmp_path / "tied.toml")
    assert linkopt.load(tmp_path / "tied.toml") == link
    with pytest.raises(InputError, match="no element is named `e`"):
        linkopt.tie(link, "a", "e")


def test_links_that_were_built_alike_are_equal_once_their_ties_are_numbered():
    def built():
        return repeat([AMPLIFIER, AMPLIFIER.replace(tie="mine"), AMPLIFIER], count=2, tied=True)

    numbered = with_numbered_ties(built())
    assert numbered == with_numbered_ties(built()) and numbered[1].tie == "mine"
    assert tied_groups(numbered) == tied_groups(built())


def test_putting_a_model_in_keeps_the_ties():
    link = Link(PLAN, repeat([AMPLIFIER], count=2, tied=True))
    learned = linkopt.with_model(link, "lumentum-roadm20")
    assert [each.tie for each in learned.elements] == [each.tie for each in link.elements]
