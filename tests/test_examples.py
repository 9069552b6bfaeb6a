"""The examples and the manual's code run as they are written."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Run a script, and give the numbers that it printed."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name))
        return [float(x) for x in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]

    return run


def test_the_trained_model_and_the_adapted_one_beat_a_fixed_ripple(example):
    model_db, ripple_db, adapted_db = example("train_gain_model.py")
    assert max(model_db, adapted_db) < 0.06 < ripple_db


def test_a_units_own_model_beats_a_joint_one_which_beats_another_units(example):
    intra, inter, joint, *_ = example("compare_models.py")
    assert intra < joint < inter


def test_the_papers_protocol_runs_and_draws(example, monkeypatch, tmp_path):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (500, 500))
    paper_db2, ours_db2, *_ = example("paper_protocol.py", "20", "figure.png")
    assert ours_db2 < paper_db2
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_an_own_element_is_propagated_evaluated_and_optimized(example):
    twice_db, given_db, *rest = example("own_element.py")
    assert twice_db - 3 > given_db > 4
    assert rest[4] < 0.01


def test_an_own_module_is_trained_and_then_tuned_through_the_cascade(example, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.registry._added", {})
    held_out_db, before_db, after_db = example("own_model.py")
    assert held_out_db < 0.06
    assert after_db < before_db / 2


def test_the_optimized_link_beats_its_baselines(example):
    *baselines_db, best_db = example("optimize_link.py", "3")[:4]
    assert best_db > max(baselines_db)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/models.md", "docs/links.md", "docs/optimizing.md"]
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "linkopt").mkdir()
    shutil.copy(ROOT / "linkopt/example.toml", tmp_path / "linkopt")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "page"})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_the_readmes_first_command_optimizes_a_real_link(command, tmp_path, monkeypatch):
    line = re.search(r"^\./run (linkopt .*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    monkeypatch.chdir(ROOT)
    words = [tmp_path if word == "results" else word for word in shlex.split(line[1], True)]
    assert command(*words)[0] == 0
    assert (tmp_path / "report.html").exists()


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?(.*?)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name}: {name}#{anchor}"


@pytest.mark.parametrize("package", ["edfa_jax", "linkopt"])
def test_the_reference_lists_every_public_name(package):
    names = re.findall(r" as (\w+)", (ROOT / package / "__init__.pyi").read_text("utf-8"))
    reference = (ROOT / "docs/python.md").read_text("utf-8")
    assert names
    assert not [name for name in names if f"`{name}`" not in reference]
