"""Many links in one run: `jobs` lists them, `work` solves one, and `running` sees them through."""
