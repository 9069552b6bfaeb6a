"""Sphinx's settings. The source folder is the repository, so that its relative links hold."""

import re
import shutil
from pathlib import Path

from pygments.lexers.special import TextLexer

project = "edfa-jax"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "data/README.md", "docs/**"]
exclude_patterns = [".*", "site"]

myst_heading_anchors = 4
smartquotes = False
default_role = "literal"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "exclude-members": "model_config, model_post_init"}
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_copy_source = html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]


def add_sidebar(app, name, source):
    """Make a part of the sidebar from each row of the README's table of pages."""
    if name == root_doc:
        table = source[0].partition("\n## Manual\n")[2]
        for caption, cell in re.findall(r"^\| (.+?) \| (\[.*) \|$", table, re.MULTILINE):
            links = re.findall(r"\[(.+?)\]\((.+?)\)", cell)
            pages = "\n".join(f"{title} <{path}>" for title, path in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_index(app, error):
    """Give the front page the name that web servers look for."""
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def escape_markup(app, what, name, thing, options, lines):
    """Keep Sphinx from misreading a shape's star, or a letter straight after backticks."""
    for index, line in enumerate(lines):
        lines[index] = re.sub(r"(`[\w.]+`)(?=\w)", r"\1\\ ", line).replace("(*batch", r"(\*batch")


def skip_fields(app, what, name, thing, skip, options):
    """Leave out a named tuple's fields, which the docstring of its class describes."""
    return True if type(thing).__name__ == "_tuplegetter" else None


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("autodoc-process-docstring", escape_markup)
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("source-read", add_sidebar)
    app.connect("build-finished", add_index)
