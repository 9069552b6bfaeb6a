"""The commands that run many jobs: `linkopt batch` over links, and `cuts` over a network."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import linkopt
from edfa_jax.errors import Error, InputError, warn
from edfa_jax.terminal import Flag, JsonFlag, Output, note, print_json, print_table
from linkopt.cli.links import Model, ObjectiveName, Units, with_model_option

_SHOWN_ROWS = 40
"""The terminal shows this many jobs, about a screenful. The summary has them all."""


def batch(
    links: list[Path],
    /,
    *,
    output: Output,
    objective: ObjectiveName = "min-gsnr",
    evaluate: Flag = False,
    sweep: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    together: Flag = False,
    intervals: Flag = False,
    workers: int | None = None,
    scheduler: str | None = None,
    json: JsonFlag = False,
) -> int:
    """Optimize many links, or sweep a link's values. Run it again to resume.

    Parameters
    ----------
    links
        Link files or network files, or folders of them.
    output
        A folder for summary.csv and each link's result.
    objective
        What to optimize.
    evaluate
        Evaluate each link's own launch instead of optimizing it.
    sweep
        Values to try, as launch.total_dbm=17,18,20 or fiber.length_km=60:100:10. Repeat it to
        try every combination.
    together
        Step through the sweeps side by side instead of combining them.
    intervals
        Add the models' 90% intervals to each result, which takes longer.
    workers
        Processes to use. The default grows with the work, up to the number of cores.
    scheduler
        The address of a Dask scheduler to run on.
    """
    from linkopt.batch import running
    from linkopt.batch.summary import short_table
    from linkopt.batch.sweeps import parse_sweeps

    if workers is not None and (scheduler or not 1 <= workers <= 1024):
        raise InputError("give either --scheduler, or --workers from 1 to 1024.")
    with _dask(scheduler) as executor:
        done = running.run_batch(
            links,
            output,
            objective=None if evaluate else objective,
            sweep=parse_sweeps(sweep),
            together=together,
            intervals=intervals,
            executor=executor,
            workers=workers,
            keep_launches=False,
        )
    statuses = (running.DONE, running.UNCONVERGED, running.BAD_INPUT, running.FAILED)
    counts = {status: done.count(status) for status in statuses}
    undone = [row for row in done.rows if row["status"] != running.DONE]
    for row in undone[:_SHOWN_ROWS]:
        note(f"{row['name']}: {row['status']}: {row['message']}")
    if len(undone) > _SHOWN_ROWS:
        note(f"The summary lists {len(undone) - _SHOWN_ROWS} more.")
    if warned := sum(row["status"] == running.DONE and bool(row["message"]) for row in done.rows):
        message = f"{warned} result(s) carry warnings; see the summary's `message` column."
        warn("results_have_warnings", message)
    if json:
        files = {"output": str(output), "summary_file": str(done.summary_file)}
        print_json(files | {"counts": counts, "reused": done.reused, "links": done.rows})
    else:
        header, cells = short_table(done.rows)
        print_table(header, cells[:_SHOWN_ROWS])
        tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        earlier = f" ({done.reused} from an earlier run)" if done.reused else ""
        print(f"\n{tally}{earlier}. All {len(done.rows)} are in {done.summary_file}.")
    if counts[running.BAD_INPUT]:
        return InputError.exit_status
    return int(counts[running.DONE] < len(done.rows))


def cuts(
    network: Path,
    /,
    *,
    both_ways: Flag = False,
    scheduler: str | None = None,
    model: Model = None,
    units: Units = (),
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    json: JsonFlag = False,
) -> None:
    """Cut each line of a network in turn, and report what happens to the other lightpaths.

    Parameters
    ----------
    network
        The network file.
    both_ways
        Cut all the lines between two nodes together, as in one cable.
    scheduler
        The address of a Dask scheduler to run on.
    output
        A CSV file to write, with a row for each cut.
    """
    from edfa_jax.files.output import refuse_overwrite, write_file
    from linkopt.batch.summary import summary_csv
    from linkopt.reporting.network_wording import cut_table

    loaded = with_model_option(linkopt.load(network), model, units)
    if not hasattr(loaded, "lightpaths"):
        raise InputError(f"{network}: this is a link file, but a network file is needed here.")
    refuse_overwrite(filter(None, [output]), loaded.files)
    with _dask(scheduler) as executor:
        rows = linkopt.evaluate_cuts(loaded, both_ways=both_ways, executor=executor).rows
    if output is not None:
        cells = [row | {"cut": " + ".join(row["cut"])} for row in rows]
        write_file(output, summary_csv(list(rows[0]), cells))
    if json:
        return print_json({"cuts": rows})
    print_table(*cut_table(rows, _SHOWN_ROWS))
    if len(rows) > _SHOWN_ROWS:
        print(f"These are the worst {_SHOWN_ROWS} of {len(rows)} cuts. --json and -o give all.")


@contextmanager
def _dask(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask cluster at this address, or None if there is no address."""
    from linkopt.batch.dispatch import check_cluster

    if address is None:
        yield None
        return
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'edfa-jax[dask]'.") from None
    try:
        get_address_host_port(address, strict=True)
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"--scheduler {address}: no Dask scheduler answers ({error}). Expected tcp://HOST:PORT."
        ) from None
    with client:
        check_cluster(client)
        if not client.nthreads():
            note(f"Waiting for a worker to join {address}.")
        yield client.get_executor(pure=False)
