"""Write the generated parts of docs/reference from the code: python -m scripts.reference.

A page asks for a part with a comment such as `<!-- generated: keys linkopt.Fiber -->`. The part
runs from there to `<!-- end -->`, and is what the function of that name below returns.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from scripts.size_limits import SIZE_LIMITS

PAGES = sorted((Path(__file__).parents[1] / "docs/reference").glob("*.md"))
PART = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(titles, rows):
    """A Markdown table."""
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    header = f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|\n"
    return header + "".join(f"| {line} |\n" for line in lines)


def keys(name):
    """The keys that a record of a file declares, from its schema and its docstring."""
    record = resolve_name(name)
    attributes = inspect.getdoc(record).partition("Attributes:\n")[2].partition("\n\n")[0]
    rows = []
    for entry in re.split(r"\n(?=    \w)", attributes):
        names, _, meaning = " ".join(entry.split()).partition(": ")
        own = [key for key in names.split(", ") if key in inspect.get_annotations(record)]
        if fields := [record.model_fields[key] for key in own if key in record.model_fields]:
            defaults = dict.fromkeys(default(field) for field in fields)
            rows.append([", ".join(f"`{key}`" for key in own), ", ".join(defaults), meaning])
    return table(["Key", "Default", "Meaning"], rows)


def default(field):
    """A key's default as a file would state it, or nothing where it has no plain value."""
    if field.is_required():
        return "required"
    if isinstance(field.default, bool):
        return str(field.default).lower()
    if isinstance(field.default, int | float):
        return f"{field.default:g}"
    return f'"{field.default}"' if field.default and isinstance(field.default, str) else ""


def commands(package):
    """The help of each of a package's commands."""
    text = import_module(f"{package}.cli").app.generate_docs(heading_level=2)
    text = text[text.index("**Commands**") :].replace("```console", "```text")
    text = text.replace("[ARGS...]", "FILES").replace("**Parameters**", "**Options**")
    return re.sub(r" \*\[default: (False|\(\))\]\*", "", text).strip() + "\n"


def names(package):
    """A package's public functions and classes, each with the first line of its docstring."""
    module = import_module(package)
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    rows = [
        [f"`{name}`", inspect.getdoc(thing).splitlines()[0]]
        for name, thing in public.items()
        if inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing)
    ]
    return table(["Name", "Purpose"], rows)


def plots(package):
    """A package's plotting functions, each with the first line of its docstring."""
    found = vars(import_module(f"{package}.plots")).items()
    rows = [[f"`{n}`", f.__doc__.splitlines()[0]] for n, f in found if n.startswith("plot_")]
    return table(["Function", "Figure"], rows)


def limits():
    """Every size limit, with its value from the constant that enforces it."""
    rows = []
    for subject, quantity, name in SIZE_LIMITS:
        value = resolve_name(name)
        text = f"{value / 1e6:,.0f} MB" if name.endswith("BYTES") else f"{value:,}"
        rows.append([subject, quantity, text])
    return table(["Subject", "What is counted", "At most"], rows)


def current_text(page):
    """A page with its generated parts as the code gives them now."""

    def part(match):
        function, *arguments = match[2].split()
        return f"{match[1]}\n{globals()[function](*arguments)}\n{match[3]}"

    return PART.sub(part, page.read_text("utf-8"))


def write_reference():
    """Bring every page of the reference up to date."""
    for page in PAGES:
        page.write_text(current_text(page), "utf-8")


if __name__ == "__main__":
    write_reference()
