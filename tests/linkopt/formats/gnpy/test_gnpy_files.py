"""Reading GNPy's files in every form that they come in."""

import json
import random

import pytest
from gnpy.tools.convert_legacy_yang import legacy_to_yang

import linkopt
from edfa_jax import InputError
from edfa_jax.errors import InputWarning

CONFIG = {"f_min": 191e12, "f_max": 196.2e12, "nf_fit_coeff": [0, 0, 0, 8.5], "dgt": [1, 1.8]}
CONFIG |= {"nf_ripple": [0, 0], "gain_ripple": [0, 0]}


pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


def own_type(config_name):
    limits = {"gain_flatmax": 24, "gain_min": 12, "p_max": 22, "allowed_for_design": False}
    kind = {"type_variety": "own", "type_def": "advanced_model"}
    return kind | limits | {"advanced_config_from_json": config_name}


@pytest.fixture
def files(kit):
    fiber = kit.fiber(lumped_losses=[{"position": 9, "loss": 0.4}])
    return {
        "topology": kit.network(kit.roadm("detailed_impairments"), kit.edfa(), fiber, kit.edfa()),
        "equipment": kit.library(),
        "spectrum": kit.spectrum((193.4, 5, 75, 60)),
    }


@pytest.mark.parametrize("form", ["sorted", "shuffled", "yang", "shuffled yang"])
def test_neither_the_order_of_keys_nor_the_form_matters(form, files):
    def rearranged(pairs):
        return dict(sorted(pairs) if form == "sorted" else rng.sample(pairs, len(pairs)))

    expected, rng = linkopt.import_gnpy(**files), random.Random(0)
    for path in files.values():
        content = json.loads(path.read_text())
        text = json.dumps(legacy_to_yang(content) if "yang" in form else content)
        if form != "yang":
            text = json.dumps(json.loads(text, object_pairs_hook=rearranged))
        path.write_text(text, encoding="utf-8-sig")
    assert linkopt.import_gnpy(**files) == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("topology", '"uid": "Fiber 3", ', "", 'missing its key "uid"'),
        ("topology", '"uid": "Fiber 3"', '"uid": 3', "elements/uid"),
        ("topology", ', "to_node": "east"', "", 'missing its key "to_node"'),
        ("topology", '"position": 9', '"position": "nine"', "position"),
        ("topology", '"length":', '"lenght":', r"uid='Fiber 3'\]/params: .*lenght"),
        ("equipment", '"type_variety": "NZDF", ', "", 'missing its key "type_variety"'),
        ("spectrum", '"f_min"', '"fmin"', "fmin"),
    ],
)
def test_a_slip_is_named_and_ends_no_process(name, old, new, words, files, capfd):
    files[name].write_text(files[name].read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{files[name].name}: .*{words}"):
        linkopt.import_gnpy(**files)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"elements": [{}]}', "null", "\0"])
def test_a_damaged_topology_is_named(text, tmp_path, command):
    (tmp_path / "net.json").write_text(text)
    status, _, error = command(
        "linkopt", "import-gnpy", tmp_path / "net.json", "-o", tmp_path / "a"
    )
    assert (status, "net.json" in error, (tmp_path / "a").exists()) == (2, True, False)


def test_files_in_each_others_places_are_named(files):
    with pytest.raises(InputError, match=r"library.json: this is not a topology"):
        linkopt.import_gnpy(files["equipment"], equipment=files["equipment"])


def test_a_built_in_configuration_wins_over_one_of_its_name(kit):
    kit.write("Juniper-BoosterHG.json", CONFIG)
    network = kit.network(kit.fiber(), kit.edfa("own"))
    library = kit.library(Edfa=[own_type("Juniper-BoosterHG.json")])
    with pytest.warns(InputWarning, match="Juniper-BoosterHG.json") as caught:
        link = kit.imported(network, equipment=library)
    assert "gnpy_file_ignored" in [warning.message.diagnostic.code for warning in caught]
    kit.assert_same(link.propagate(), kit.run(network, equipment=library))


def test_files_that_gnpy_does_not_check_are_used_as_they_are(kit):
    config = kit.write("own.json", CONFIG | {"measured_on": "bench 2"})
    extra = kit.write("extra.json", {"Edfa": [own_type("own.json") | {"price": 3}]})
    network = kit.network(kit.fiber(), kit.edfa("own"))
    with pytest.warns(InputWarning) as caught:
        link = kit.imported(network, equipment=[kit.library(), extra])
    assert "gnpy_file_invalid" in [warning.message.diagnostic.code for warning in caught]
    kit.assert_same(link.propagate(), kit.run(network, extra_equipment=extra, extra_config=config))
