"""Optimizing or evaluating many links in one run.

Start at `running.run_batch`. `jobs` lists the links and sweep points, `dispatch` hands them to
workers, `work` solves one, and `store` and `summary` write the files.
"""
