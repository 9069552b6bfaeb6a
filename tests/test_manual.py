"""The manual's code runs as written and prints what it quotes, and its reference is current."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax.formats import labels
from linkopt.formats import network_file
from scripts import reference, tutorials

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), ROOT / "data/README.md", *ROOT.glob("docs/**/*.md")]
SOURCES = [path for name in ("edfa_jax", "linkopt") for path in (ROOT / name).rglob("*.py")]
GUIDES = [
    "changes",
    "extending",
    "gnpy",
    "links",
    "measurements",
    "models",
    "simulator",
    "transceivers",
]

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


@pytest.fixture
def run(tmp_path):
    """Run a page, check the numbers that it quotes, and give the folder that it worked in."""

    def run(page):
        folder = tutorials.working_folder(tmp_path)
        text = page.read_text("utf-8")
        lines = zip(text.splitlines(), tutorials.run_page(page, folder).splitlines(), strict=True)
        for quoted, printed in lines:
            assert agree(quoted, printed), f"{printed}\nSee docs/development.md to update the page."
        return folder

    return run


def agree(quoted, printed):
    """Whether two lines' numbers agree within 10%, or five units of their last decimal."""
    pairs = zip(*map(tutorials.NUMBER.findall, (quoted, printed)), strict=True)
    return all(
        abs(float(old) - float(new)) <= max(0.1 * abs(float(old)), 5 * last_decimal(old))
        for old, new in pairs
    )


def last_decimal(number):
    return 10.0 ** -len(number.partition(".")[2]) if "." in number else 0


def test_quoted_output_must_be_printed_in_order_and_with_like_numbers():
    assert tutorials.find_quoted("b: 1.0\n...\nc 2\n", "a\nb: 1.1\nc 3") == "b: 1.1\n...\nc 3\n"
    with pytest.raises(LookupError):
        tutorials.find_quoted("c 2\nb: 1.0\n", "b: 1.0\nc 2")
    assert agree("0.041 dB of 622", "0.044 dB of 622")
    assert not agree("0.041 dB", "0.081 dB")


@pytest.mark.parametrize("page", tutorials.TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_quotes_and_draws_its_figures(page, run, request):
    text = page.read_text("utf-8")
    if "../shared" in text:
        request.getfixturevalue("shared")
    folder = run(page)
    figures = tutorials.FIGURE.findall(text)
    assert figures
    assert all((folder / Path(figure).name).stat().st_size > 5000 for figure in figures)


def test_the_readme_prints_what_it_quotes_and_the_reference_describes_its_result(run):
    result = json.loads((run(ROOT / "README.md") / "results/result.json").read_text("utf-8"))
    assert not undescribed([*result, *result["summary"]], "results.md")


def undescribed(keys, name):
    """Those of the keys that a page of the reference does not name."""
    text = (ROOT / "docs/reference" / name).read_text("utf-8")
    return [key for key in keys if f"`{key}`" not in text]


def test_the_reference_describes_every_key_of_a_network_file():
    assert not undescribed(network_file._LINE_KEYS, "network-file.md")


def test_the_reference_describes_every_column_of_a_measurement_table():
    of_links = ["after"]  # The guide to telemetry has these.
    assert undescribed([*labels.LABELS, *labels.LOSSES], "measurement-table.md") == of_links


def test_every_example_is_run_by_a_test_or_by_a_page():
    users = [*ROOT.glob("tests/test_*.py"), *tutorials.TUTORIALS, ROOT / "docs/instruments.md"]
    text = "".join(path.read_text("utf-8") for path in users)
    assert not [path.name for path in ROOT.glob("examples/*.py") if path.name not in text]


@pytest.mark.parametrize("name", GUIDES)
def test_a_guides_code_runs(name, run, capsys):
    page = ROOT / "docs" / f"{name}.md"
    blocks = tutorials.BLOCK.findall(page.read_text("utf-8"))
    assert [code for skipped, kind, code in blocks if kind in ("sh", "python") and not skipped]
    run(page)
    assert "error" not in capsys.readouterr().err


def test_the_guide_to_instruments_leads_from_traces_to_a_profile(run):
    folder = run(ROOT / "docs/instruments.md")
    assert (folder / "again.wsp").read_bytes() == (folder / "launch.wsp").read_bytes()
    assert edfa_jax.load(folder / "amp.safetensors").info.has_noise_figure
    link = linkopt.load(folder / "result/optimized.toml")
    thz, loss_db = np.loadtxt(folder / "launch.wsp", usecols=(0, 1)).T
    shaped_dbm = 8 + np.sin(np.arange(40) / 6) - np.interp(link.frequency_thz, thz, loss_db)
    assert shaped_dbm == pytest.approx(link.launch_dbm, abs=0.02)


def test_the_generated_reference_is_current():
    stale = [p.name for p in reference.PAGES if reference.current_text(p) != p.read_text("utf-8")]
    assert not stale, "Run: ./run python -m scripts.reference"


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?(.*?)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_manual_explains_every_code_of_a_warning():
    codes = {
        node.args[0].value
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Diagnostic", "warn")
        and isinstance(node.args[0], ast.Constant)
    }
    assert len(codes) > 50
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert not [code for code in codes if f"`{code}`" not in manual]


def test_the_table_of_warnings_has_no_code_that_the_source_lacks():
    source = "".join(path.read_text("utf-8") for path in SOURCES)
    rows = re.findall(
        r"^\| (`.+?`) \|", (ROOT / "docs/reference/warnings.md").read_text("utf-8"), re.M
    )
    codes = re.findall(r"`(\w+)`", " ".join(rows))
    assert len(codes) > 50
    assert not [code for code in codes if f'"{code}"' not in source]
