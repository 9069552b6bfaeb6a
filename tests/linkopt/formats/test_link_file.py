"""Link files: round trips, forms that people type, and messages for bad input."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import linkopt
from benchmarks.random_links import ideal_line, operator_link
from edfa_jax import InputError
from edfa_jax.models.storage import locate

TEXT = """
[channels]
frequency_thz = [193.0, 193.1, 193.2]

[launch]
power_dbm = [0, 1, 2]

[[element]]
type = "fiber"
length_km = 80

[[element]]
type = "amplifier"
gain_db = 16
"""
LEARNED = 'gain_db = 18\nmodel = "lumentum-roadm20"'
EXAMPLE = files("linkopt").joinpath("example.toml").read_text()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("links") / "metro.toml"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return linkopt.load(path)

    return load


@pytest.mark.parametrize("seed", range(8))
def test_saved_links_load_equal(tmp_path, seed):
    random = np.random.default_rng(seed)
    for link in (ideal_line(random), operator_link(random, 4)):
        linkopt.save(link, tmp_path / "link.toml")
        assert linkopt.load(tmp_path / "link.toml") == link


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text())
def test_any_name_survives_saving(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "named.toml"
    plan = linkopt.Channels(frequency_thz=[193])
    linkopt.save(linkopt.Link(plan, [linkopt.Fiber(length_km=1, name=name)]), path)
    assert linkopt.load(path).elements[0].name == name


def test_model_paths_follow_the_file(tmp_path):
    shutil.copy(locate("keopsys-booster"), tmp_path / "amp.safetensors")
    text = TEXT.replace("gain_db = 16", 'output_power_dbm = 15\nmodel = "amp.safetensors"')
    (tmp_path / "link.toml").write_text(text)
    link = linkopt.load(tmp_path / "link.toml")
    linkopt.save(link, tmp_path / "sub" / "copy.toml")
    assert '"../amp.safetensors"' in (tmp_path / "sub" / "copy.toml").read_text()
    assert linkopt.load(tmp_path / "sub" / "copy.toml") == link


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# Liaison métro, 83 µm²{TEXT}".encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.upper(),
        TEXT.replace("fiber", "Fibre"),
        TEXT.replace("193.0, 193.1, 193.2", "193.2, 193.0, 193.1").replace("0, 1, 2", "2, 0, 1"),
    ],
)
def test_saved_forms_give_the_clean_result(read, content):
    assert read(content) == read(TEXT)


def test_repeat_hands_out_units_in_turn(read):
    units = [element.unit for element in read(EXAMPLE).elements[1::2]]
    assert units == ["rdm1-co1-preamp", "rdm2-co1-preamp"] * 5


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("length_km", "lenght_km", r"element 1 \(fiber\): .*`lenght_km`. Did you mean `length_km`"),
        ("[launch]", "[lunch]", "Did you mean `launch`"),
        ("[channels]", "total_dbm = 3\n[channels]", r"belongs under \[launch\]"),
        ("[channels]", "format = 2\n[channels]", "Upgrade"),
        ('"fiber"', '"fibber"', "Did you mean `fiber`"),
        ('type = "fiber"', "", "`type` is missing"),
        ("length_km = 80", "", "`length_km` is missing"),
        ("= 80", "= nan", "`length_km`: expected a number"),
        ("= 80", "= true", "`length_km`: expected a number"),
        ("= 80", "= inf", "`length_km`: inf is not between"),
        ("= 80", "= 80000", "Check it and its unit"),
        ("= 80", '= "80"', "no quotes"),
        ("= 80", "= 80,5", "line 10.*decimal point"),
        ("= 80", "= 80 km", "Leave the unit out"),
        ("0, 1, 2", "0, 1", "2 values for 3 channels"),
        ("193.0, 193.1, 193.2", "1550.1, 1550.9, 1551.7", "Check it and its unit"),
        ("193.1,", "193.01,", "overlap"),
        ("[launch]", "[launch]\nfixed_thz = [193.05]", "there is no channel"),
        ("[launch]", "count = 3\n[launch]", "give either"),
        ("frequency_thz = [193.0, 193.1, 193.2]", "count = 10000000", "2000"),
        ("= 80", "= 80\nloss_db_per_km = {frequency_thz = [193.1, 194], value = [1, 1]}", "Extend"),
        ("= 80", "= 80\nloss_db_per_km = {frequency_thz = [190, 194], values = [1]}", "`value`"),
        ("gain_db = 16", "gain_db = 16\noutput_power_dbm = 1", "either"),
        ("gain_db = 16", 'gain_db = 16\nunit = "a"', "needs a `model`"),
        ("gain_db = 16", 'gain_db = 16\nmodel = "none.safetensors"', "element 2.*no such model"),
        ("gain_db = 16", f'{LEARNED}\nunit = "rdm4-co1-preamp"', "no unit .*rdm6-co1-preamp"),
        ('"fiber"\nlength_km = 80', '"repeat"\ncount = 2', r"\[\[element.element\]\]"),
        (TEXT, "", "empty"),
        (TEXT, EXAMPLE.replace("count = 10", "count = 1000000000000"), "4000 elements"),
        (TEXT, EXAMPLE.replace("count = 10", "count = 1"), "unused"),
        (TEXT, EXAMPLE.replace("191.35 ", "190.35 "), "outside the model's measured band"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_file_and_the_cause(read, old, new, cause):
    with pytest.raises(InputError, match=rf"metro\.toml.*{cause}"):
        read(TEXT.replace(old, new))


def test_mutated_files_load_or_are_refused(read):
    random = np.random.default_rng(0)
    lines = [line for line in EXAMPLE.splitlines() if line and not line.startswith("#")]
    values = ["0", "-1", "1e400", "9" * 400, "true", '""', "[]", "[[]]", "{}", "[{}]", "1979-05-27"]
    loaded = 0
    for _ in range(600):
        changed, row = list(lines), random.integers(len(lines))
        key = lines[row].split("=")[0]
        changed[row] = random.choice([f"{key} = {random.choice(values)}", "", random.choice(lines)])
        text = "\n".join(changed)
        try:
            read(text[: random.integers(len(text))] if random.random() < 0.2 else text)
            loaded += 1
        except InputError as error:
            assert "metro.toml" in str(error)
    assert 0 < loaded < 600


@pytest.mark.parametrize("key", ["dark_thz", "idle_thz", "fixed_thz", "added_thz"])
def test_an_empty_list_of_channels_is_the_same_as_none(key, tmp_path):
    channels, line = linkopt.Channels(frequency_thz=[193.0]), [linkopt.Attenuator(loss_db=1)]
    linkopt.save(linkopt.Link(channels, line, linkopt.Launch(**{key: []})), tmp_path / "a.toml")
    assert getattr(linkopt.load(tmp_path / "a.toml").launch, key) is None
