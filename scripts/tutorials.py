"""Run the tutorials as a reader would, and put their printed results and figures into the manual.

    python -m scripts.tutorials [PAGE.md ...]

A page's blocks run in order, in an empty folder. `python` blocks share their variables, each line
of an `sh` block is a command, and a block whose first line is a comment such as `# link.toml` is
saved under that name. A `text` block quotes lines that the block before it printed.
"""

import contextlib
import io
import re
import runpy
import shlex
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from edfa_jax import terminal

ROOT = Path(__file__).resolve().parents[1]
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
BLOCK = re.compile(r"(<!-- not run -->\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"[-+]?(?<![\w.])\d+(?:\.\d+)?")
FIGURE = re.compile(r"!\[.*?\]\((figures/.+?)\)")
COMMANDS = {"edfa": "edfa_jax.cli", "linkopt": "linkopt.cli"}


def run_command(line):
    """Run one line of an `sh` block in this process."""
    command, _, target = line.partition(" > ")
    program, *arguments = shlex.split(command.removeprefix("./run "), comments=True)
    if program == "pytest":
        return
    with contextlib.ExitStack() as stack:
        if target:
            file = stack.enter_context(Path(target.split()[0]).open("w", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(file))
        if program == "python":
            with patch.object(sys, "argv", arguments):
                runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        elif status := terminal.run(import_module(COMMANDS[program]).app, arguments):
            raise RuntimeError(f"`{line}` exited with status {status}")


def run_block(language, code, variables):
    """Run or save one block, and give what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if name := re.match(r"# (\S+\.(?:toml|csv))\n", code):
            Path(name[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, variables)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)
    return printed.getvalue()


def without_numbers(line):
    """A line's words, by which a quoted line is found among those printed."""
    return NUMBER.sub("#", line).split()


def find_quoted(quoted, printed):
    """The printed lines that a `text` block quotes, with their numbers as they are now."""
    remaining, found = iter(printed.splitlines()), []
    for line in quoted.splitlines():
        if line.strip() not in ("", "..."):
            same = (new for new in remaining if without_numbers(new) == without_numbers(line))
            if (now := next(same, None)) is None:
                raise LookupError(f"{line!r} is not among the lines printed:\n{printed}")
            line = now.rstrip()
        found.append(line + "\n")
    return "".join(found)


def run_page(page, folder):
    """Run a page in `folder`, and give its text with the quoted output of this run."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    shutil.copytree(ROOT / "data", folder / "data")
    (folder / "linkopt").mkdir()
    shutil.copy(ROOT / "linkopt/example.toml", folder / "linkopt")
    variables, printed = {"__name__": "page"}, ""

    def block(match):
        nonlocal printed
        skipped, language, code = match.groups()
        if skipped:
            return match[0]
        if language == "text":
            return f"```text\n{find_quoted(code, printed)}```"
        printed = run_block(language, code, variables)
        return match[0]

    with contextlib.chdir(folder):
        text = BLOCK.sub(block, page.read_text("utf-8"))
    pyplot.close("all")
    return text


def working_folder(parent):
    """Make an empty folder in `parent` that, like the repository, has ../shared beside it."""
    if (ROOT.parent / "shared").is_dir():
        (parent / "shared").symlink_to(ROOT.parent / "shared")
    (parent / "work").mkdir()
    return parent / "work"


def refresh(page):
    """Run a page, and store what it printed and drew."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as parent:
        folder = working_folder(Path(parent))
        text = run_page(page, folder)
        for figure in FIGURE.findall(text):  # A palette makes the file a third of the size.
            drawn = Image.open(folder / Path(figure).name).convert("RGB")
            small = drawn.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
            small.save(page.parent / figure, optimize=True)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or [ROOT / "README.md", *TUTORIALS]:
        refresh(page)
