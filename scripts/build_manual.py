"""Build the manual's site in site/, with warnings as errors: python -m scripts.build_manual."""

import sys
from pathlib import Path

from sphinx.cmd.build import build_main

from scripts.reference import write_reference

ROOT = Path(__file__).parents[1]

write_reference()
options = ["--fail-on-warning", "--fresh-env", "--quiet", "--conf-dir", str(ROOT / "docs")]
status = build_main([*options, str(ROOT), str(ROOT / "site")])
print("The site has the faults above." if status else f"Open {ROOT / 'site/index.html'}")
sys.exit(status)
