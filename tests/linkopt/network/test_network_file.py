"""Network files, and the commands on them."""

import json
from pathlib import Path

import numpy as np
import pytest

import linkopt
from edfa_jax.errors import InputError
from linkopt.formats.network_file import network_files

RELEASED = Path(__file__).parent / "released"


def test_a_file_of_format_1_gives_what_it_did(ring):
    network = linkopt.load(RELEASED / "network.toml")
    assert [line.link for line in network.lines] == [line.link for line in ring.lines]
    pinned_db = json.loads((RELEASED / "margins.json").read_text())
    np.testing.assert_allclose(linkopt.evaluate(network).margin_db, pinned_db, atol=0.01)


def test_a_saved_network_loads_equal(tmp_path):
    network = linkopt.load(RELEASED / "network.toml")
    linkopt.save(network, tmp_path / "one.toml")
    for name, text in network_files(network, tmp_path).items():
        (tmp_path / name).write_text(text)
    assert linkopt.load(tmp_path / "one.toml") == linkopt.load(tmp_path / "network.toml") == network


def test_optimize_writes_a_network_that_gives_its_result(ring, command, tmp_path):
    evil = ring.lightpaths[0].replace(name="=<b>$x$")
    linkopt.save(ring.replace(lightpaths=[evil, *ring.lightpaths[1:]]), tmp_path / "ring.toml")
    status, text, _ = command("linkopt", "optimize", tmp_path / "ring.toml", "-o", tmp_path / "out")
    assert status == 0
    assert "The worst margin is" in text
    promised = json.loads((tmp_path / "out" / "result.json").read_text())
    found = json.loads(command("linkopt", "evaluate", tmp_path / "out/optimized.toml", "--json")[1])
    assert found["summary"] == pytest.approx(promised["summary"], abs=2e-3)
    assert [len(each["launch_dbm"]) for each in found["lightpaths"]] == [2, 2, 2, 1]
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    assert "\n'=<b>" in (tmp_path / "out" / "launch.csv").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('from = "A"', 'form = "A"', r"line 1 \(B\): unknown key `form`. Did you mean `from`"),
        ('"A-B.toml"', '"missing.toml"', r"line 1 \(A-B\): .*missing.toml"),
        ('"A-B.toml"', '"network.toml"', "a link file is needed here"),
        ("frequency_thz = 193.0", "frequency_thz = 1550", r"lightpath 1 \(ac\): `frequency_thz`"),
        ("[[lightpath]]", "[[lightpaths]]", "Did you mean `lightpath`"),
        ("format = 1", "format = 2", "network files of format 1, not 2"),
    ],
)
def test_a_slip_is_named(tmp_path, old, new, words):
    for path in RELEASED.glob("*.toml"):
        text = path.read_text()
        (tmp_path / path.name).write_text(text.replace(old, new, path.stem == "network"))
    with pytest.raises(InputError, match=words):
        linkopt.load(tmp_path / "network.toml")
