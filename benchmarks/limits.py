"""Every size limit, run as a command at its edge and just past it, with nothing compiled yet.

    python -m benchmarks.limits [WORDS...] [--cpu-s 400]

The inputs are made up from a seed. A job is stopped at 4 GB, or once it has had its CPU time.
Commands that are joined by a semicolon share their inputs.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import chdir, suppress
from importlib.resources import files
from itertools import chain, cycle, islice, pairwise
from pathlib import Path

import numpy as np
import openpyxl
import psutil
from cyclopts import run

import edfa_jax
import linkopt
from benchmarks.random_links import equalized_line, uneven_link
from edfa_jax.comparison import running
from edfa_jax.data.measurements import MAX_RECORDS
from edfa_jax.files.text import MAX_FILE_BYTES
from edfa_jax.formats import analyzer, cosmos, table, workbook
from edfa_jax.simulator.inputs import random_inputs
from edfa_jax.workflows.training import MAX_UNIT_CHANNELS, MAX_UNITS
from linkopt import Amplifier, Fiber
from linkopt.batch.sweeps import MAX_JOBS
from linkopt.formats import link_file
from linkopt.formats.gnpy import files as gnpy_files
from linkopt.network.calibration import MAX_READ_LIGHTPATHS
from linkopt.network.network import MAX_COUPLINGS, MAX_LINES
from linkopt.telemetry import reading, readings, tracks

CAP_GB = 4.0
_POLL_S = 0.05
RANDOM = np.random.default_rng(0)


def bench(records, channels=95, units=8):
    """A table of amplifiers whose gain has a ripple of their own, and tilts with the load."""
    band = np.linspace(-1, 1, channels)
    inputs = random_inputs(193.7 + 2.35 * band, records, "gain", seed=RANDOM)
    unit = np.arange(records) % units
    load = inputs.total_input_dbm[:, None] / 20
    gain_db = inputs.gain_db[:, None] + 0.3 * np.sin(5 * band + unit[:, None]) + load * band
    data = edfa_jax.Measurements.from_arrays(
        inputs.frequency_thz,
        inputs.input_dbm,
        inputs.input_dbm + gain_db + RANDOM.normal(0, 0.05, gain_db.shape),
        gain_db=inputs.gain_db,
        unit=unit,
    )
    edfa_jax.write_measurements(data, "bench.csv")


def copies(head, piece, tail, size):
    """Bytes of just under `size` or, where that is one past a round number, of just over."""
    return head + piece * ((size - len(head + tail)) // len(piece) + size % 2) + tail


def long_table(size):
    """Readings with all the digits of a double, under a title that is not ASCII."""
    bench(100)
    header, *rows = Path("bench.csv").read_bytes().splitlines(keepends=True)
    piece = b"".join(rows).replace(b".", b".0000000000")
    Path("bench.csv").write_bytes(copies("\ufeff# λ\n".encode() + header, piece, b"", size))


def long_workbook(size):
    bench(100)
    header, *rows = (line.split(",") for line in Path("bench.csv").read_text().splitlines())
    texts = "".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in header)
    piece = "".join(f"<row><c><v>{'</v></c><c><v>'.join(row)}</v></c></row>" for row in rows)
    openpyxl.Workbook().save("empty.xlsx")
    with zipfile.ZipFile("empty.xlsx") as empty, zipfile.ZipFile("bench.xlsx", "w") as book:
        for name in empty.namelist():
            content = empty.read(name).decode()
            if "<sheetData" in content:
                head = f"{content.partition('<sheetData')[0]}<sheetData><row>{texts}</row>"
                room = size if size % 2 else size - 10**5
                content = copies(head, piece, "</sheetData></worksheet>", room)
            book.writestr(name, content)


def long_json(size):
    spectrum = {str(channel): -20.1 for channel in range(1, 96)}
    inputs, outputs, lit, settings = cosmos.KEYS["booster"]
    record = {inputs: spectrum, outputs: dict.fromkeys(spectrum, -2.1), lit: list(range(1, 96))}
    text = json.dumps(record | {settings: {"target_gain": 18, "target_gain_tilt": 0}})
    setup = {"roadm_dut": "a", "roadm_dut_edfa_module": "booster"}
    setup["roadm_wss_channel_freq_center_list"] = list(range(191_350, 196_100, 50))
    head = f'{{"measurement_setup": {json.dumps(setup)}, "measurement_data": [{text}'
    Path("bench.json").write_text(copies(head, f",{text}", "]}", size))


def long_trace(size):
    thz = np.linspace(191, 196, size // 20 - 2 + 2 * (size % 2))
    level_dbm = -30 + 15 * np.cos(2 * np.pi * thz / 0.1)
    rows = (f"{x:.8f},{y:.2f}\n" for x, y in zip(thz.tolist(), level_dbm.tolist(), strict=True))
    Path("in.csv").write_text("Resolution 0.02 nm\nTHz,dBm\n" + "".join(rows))
    Path("manifest.csv").write_text("input,gain_db\nin.csv,18\n")


def line(spans, channels=95, learned=True, extra=""):
    link = uneven_link(RANDOM, spans, channels, learned).replace(physics=linkopt.Physics())
    linkopt.save(link, "link.toml")
    with Path("link.toml").open("a") as file:
        file.write(extra)
    return link


def many_channels(count):
    link = uneven_link(RANDOM, 1, count, learned=True)
    amplifier = link.elements[1].replace(gain_db=18, tilt_db=-0.5)
    spans = [(Fiber(length_km=km), amplifier) for km in RANDOM.uniform(89, 91, 50)]
    launch = linkopt.Launch(total_dbm=12)
    linkopt.save(link.replace(elements=list(chain(*spans)), launch=launch), "link.toml")


def example(extra):
    """The example link, of ten spans, with unknown units."""
    text = files("linkopt").joinpath("example.toml").read_text().replace("units =", "# units =")
    Path("link.toml").write_text(text + extra)


def modes(count):
    mode = "{{ name = 'm{0}', rate_gbps = {1}, required_gsnr_db = {2} }}"
    listed = ",".join(mode.format(n, 100 + 4 * n, 10 + n / 10) for n in range(count))
    line(10, extra=f"\n[receiver]\nmodes = [{listed}]\n")


def short_spans(elements, size=0):
    """Spans of 10 km at low power, so that light gets through. Every loss is stated per channel."""
    head = "[channels]\nfirst_thz = 191.35\nspacing_ghz = 15\ncount = 316\nbaud_gbd = 10\n"
    fiber = f"[[element]]\ntype = 'fiber'\nlength_km = 10\nloss_db_per_km = {[0.2] * 316}\n"
    span = [fiber, "[[element]]\ntype = 'amplifier'\ngain_db = 2\nnoise_figure_db = 5\n"]
    text = f"{head}[launch]\ntotal_dbm = 0\n" + "".join(islice(cycle(span), elements))
    digits = (size - len(text)) // text.count("0.2") + size % 2
    Path("link.toml").write_text(text.replace("0.2", "0.2" + "0" * digits))


def one_span(sections, pumps=0):
    waves = [
        {"frequency_thz": thz, "power_mw": 500 / pumps, "direction": "backward"}
        for thz in np.linspace(203, 210, pumps)
    ]
    losses = RANDOM.uniform(0.18, 0.22, sections)
    fibers = [Fiber(length_km=90 / sections, loss_db_per_km=x) for x in losses]
    fibers[-1] = fibers[-1].replace(pumps=waves)
    link = uneven_link(RANDOM, 1).replace(physics=linkopt.Physics())
    linkopt.save(link.replace(elements=[*fibers, Amplifier(gain_db=10)]), "link.toml")


def pumped_spans(count):
    """Unlike fibers under a second-order pump, which need the largest tables."""
    waves = [{"frequency_thz": thz, "power_mw": mw} for thz, mw in ((206, 20), (219, 600))]
    spans = (
        (
            Fiber(length_km=km, effective_area_um2=150),
            Fiber(length_km=40, pumps=waves),
            Amplifier(output_power_dbm=22),
            linkopt.Equalizer(target_dbm=-5),
        )
        for km in RANDOM.uniform(59, 61, count)
    )
    channels = linkopt.Channels(first_thz=191.35, spacing_ghz=50, count=96)
    linkopt.save(linkopt.Link(channels, list(chain(*spans))), "link.toml")


def monitored(records, spans=3, channels=readings.MAX_VALUES // tracks.MAX_RECORDS):
    """Far-end spectra. Raman scattering would put out half the channels of a long line."""
    link = line(spans, channels, learned=False).replace(physics=linkopt.Physics(raman=spans < 20))
    linkopt.save(link, "link.toml")
    launches_dbm = link.launch_dbm + RANDOM.normal(0, 1, (1000, channels))
    read_dbm = np.asarray(link.propagate(launches_dbm).total_dbm) - 0.5
    rows = np.arange(records) % 1000
    noisy_dbm = (RANDOM.normal(x[rows], 0.05) for x in (launches_dbm, read_dbm))
    data = edfa_jax.Measurements.from_arrays(link.frequency_thz, *noisy_dbm)
    edfa_jax.write_measurements(data, "field.csv")


def network(length_km, size=0):
    """Two transceivers and a fiber, and as many more such lines as make up `size` bytes."""

    def text(lines):
        elements, connections = [], []
        for n in range(lines):
            params = {"length": length_km, "length_units": "km", "loss_coef": 0.2}
            kinds = ("Transceiver", "Roadm", "Fiber", "Roadm", "Transceiver")
            path = [{"uid": f"{a}{n:06}", "type": b} for a, b in zip("vwxyz", kinds, strict=True)]
            path[2] |= {"type_variety": "SSMF", "params": params}
            elements += path
            uids = [element["uid"] for element in path]
            connections += [{"from_node": a, "to_node": b} for a, b in pairwise(uids)]
        return json.dumps({"elements": elements, "connections": connections})

    each = len(text(2)) - len(text(1))
    Path("network.json").write_text(text(max(1, size // each + (1 if size % 2 else -1))))


def many_variables(count):
    linkopt.save(equalized_line(RANDOM, count // 97 + count % 2, 1), "link.toml")


def ring_network(lines, paths=None, spans=2):
    """A ring whose lightpaths each cross two lines, and the BER of each. All lines share a file."""
    paths, spans = paths or 10 * lines, [Fiber(length_km=80), Amplifier(gain_db=16)] * spans
    channels = linkopt.Channels(first_thz=191.35, spacing_ghz=50, count=96, modulation="qpsk")
    linkopt.save(linkopt.Link(channels, [Amplifier(gain_db=1), *spans]), "line.toml")
    tables = [
        f'[[line]]\nfrom = "{at}"\nto = "{(at + 1) % lines}"\nlink = "line.toml"'
        for at in range(lines)
    ]
    for number in range(paths):
        turn, at = divmod(number, lines)
        route = json.dumps([str((at + hop) % lines) for hop in range(3)])
        thz = 191.35 + 0.05 * (2 * turn + at % 2)
        tables.append(f'[[lightpath]]\nname = "p{number}"\nroute = {route}\nfrequency_thz = {thz}')
    Path("link.toml").write_text("\n".join(tables))
    rows = (f"p{n},{10 ** RANDOM.uniform(-9, -8)}\n" for n in range(paths))
    Path("field.csv").write_text("lightpath,ber\n" + "".join(rows))


TRAIN, INSPECT = "edfa train bench.csv", "edfa inspect bench"
EVALUATE, OPTIMIZE = "linkopt evaluate link.toml", "linkopt optimize link.toml -o out"
BATCH = "linkopt batch link.toml -o out --sweep robust.seed=1:{}:1"
ALL_REFUSED = BATCH.replace("robust", "nothing") + " --json"
"""It reaches the summary of a full batch in seconds."""
IMPORT = "linkopt import-gnpy network.json v000000 z000000 -o link.toml"
PREDICT = "edfa predict lumentum-roadm20 bench.csv -o out"
MLP = TRAIN + " --architecture mlp --depth 8 --steps 1000 --width {}"
COMPARE = "edfa compare bench.csv"
SIMULATE = "edfa simulate -o out --channels 1000 --spectra 40 --units {}"
PLAN = "edfa plan -o out --channels 1000 --spacing-ghz 4 --spectra {}"
CALIBRATE = "linkopt calibrate link.toml field.csv -o out.toml"
JOBS = [  # The limit, what it counts, the command, and what writes the inputs.
    (MAX_UNITS, "units of 12 spectra", TRAIN, lambda n: bench(12 * n, units=n)),
    (MAX_UNIT_CHANNELS // 400, "units of 400 channels", TRAIN, lambda n: bench(50 * n, 400, n)),
    (4096, "draws of 10 spans", OPTIMIZE, lambda n: example(f"[robust]\ndraws = {n}")),
    (2000, "channels on 50 spans", EVALUATE, many_channels),
    (2000, "channels on 50 spans", OPTIMIZE, many_channels),
    (MAX_JOBS, "jobs", BATCH, lambda n: line(5, learned=False)),
    (MAX_JOBS, "jobs that are each refused", ALL_REFUSED, lambda n: line(5, learned=False)),
    (running.MAX_UNITS, "units of 12 spectra", COMPARE, lambda n: bench(12 * n, units=n)),
    (running.MAX_READINGS // 95, "records of 95 channels", COMPARE, bench),
    (20, "folds", COMPARE + " --spans 50 --folds {}", lambda n: bench(240, units=3)),
    (MAX_FILE_BYTES, "bytes of CSV", f"{INSPECT}.csv", long_table),
    (workbook.MAX_UNPACKED_BYTES, "bytes of xlsx", f"{INSPECT}.xlsx", long_workbook),
    (cosmos.MAX_JSON_BYTES, "bytes of JSON", f"{INSPECT}.json", long_json),
    (analyzer.MAX_TRACE_BYTES, "bytes of a trace", "edfa traces manifest.csv -o out", long_trace),
    (MAX_RECORDS, "records", f"{INSPECT}.csv; {TRAIN}; {PREDICT}", lambda n: bench(n, 40)),
    (table.MAX_CHANNELS, "channels of 10,000 records", TRAIN, lambda n: bench(10_000, n)),
    (512, "wide", MLP, lambda n: bench(2000)),
    (1000, "simulated units", SIMULATE, lambda n: None),
    (100, "planned spectra", PLAN, lambda n: None),
    (4000, "elements of 316 channels", EVALUATE, short_spans),
    (link_file.MAX_FILE_BYTES, "bytes of a link", EVALUATE, lambda n: short_spans(4000, n)),
    (1000, "sections", OPTIMIZE, one_span),
    (250, "pumps on 12 nodes", OPTIMIZE, lambda n: one_span(1, n)),
    (150, "pumped hybrid spans", f"{EVALUATE}; {OPTIMIZE}", pumped_spans),
    (20_000, "variables", OPTIMIZE, many_variables),
    (100, "modes", f"{OPTIMIZE} --objective throughput", modes),
    (tracks.MAX_RECORDS, "records of a line", CALIBRATE, monitored),
    (
        reading.MAX_ELEMENT_CHANNELS // 200,
        "monitored spans",
        CALIBRATE,
        lambda n: monitored(4, n, 95),
    ),
    (MAX_LINES, "lines of a network, of 2 spans", EVALUATE, ring_network),
    (
        MAX_COUPLINGS // 100**2,
        "elements of a network",
        EVALUATE,
        lambda n: ring_network(n // 15 + 2 * (n % 2), spans=7),
    ),
    (MAX_READ_LIGHTPATHS, "lightpaths read", CALIBRATE, lambda n: ring_network(500, n, 1)),
    (gnpy_files.MAX_FILE_BYTES, "bytes of a network", IMPORT, lambda n: network(80, n)),
    (50_000, "km of GNPy fiber", IMPORT, network),
]
USUAL = [  # Large jobs within the limits.
    (256, "draws of 10 spans", OPTIMIZE, lambda n: example("")),
    (30, "units of 12 spectra", COMPARE, lambda n: bench(12 * n, units=n)),
]


def watch(command, cpu_s):
    """Gives a command's status or None, and series of wall s, CPU s, GB and bytes said."""
    program, *arguments = command.split()
    with Path("log").open("w") as log:
        parent = psutil.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"},
        )
    start_s, samples = time.monotonic(), []
    while (status := parent.poll()) is None:
        with suppress(psutil.Error):
            family = [parent, *parent.children(recursive=True)]
            used_s = sum(sum(process.cpu_times()[:2]) for process in family)
            used_gb = sum(process.memory_info().rss for process in family) / 1e9
            samples.append(
                (time.monotonic() - start_s, used_s, used_gb, Path("log").stat().st_size)
            )
            if used_s > cpu_s or used_gb > CAP_GB:
                parent.kill()
                parent.wait()
                break
        time.sleep(_POLL_S)
    return status, np.array(samples).T


def summary(command, cpu_s):
    """A command's memory and times, and its last message."""
    status, (wall_s, used_s, used_gb, spoken) = watch(command, cpu_s)
    last = ["", *Path("log").read_text().splitlines()][-1][:160]
    first_s = wall_s[(spoken > 0).argmax() if spoken.any() else -1]
    half_gb = used_gb[used_s <= used_s.max() / 2].max()
    ending = f"stopped, {half_gb:.2f} GB at half time" if status is None else f"status {status}"
    return (
        f"{used_gb.max():.2f} GB; first sign at {first_s:.1f} s; {used_s.max():.0f} CPU-s in "
        f"{wall_s[-1]:.0f} s; {ending}. {last}"
    )


def measure(title, commands, write, size, cpu_s):
    """Print a line for each of the commands."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        try:
            write(size)
        except edfa_jax.InputError as error:
            return print(f"  {title}: refused as it is built. {error}", flush=True)
        for command in commands.format(size).split(";"):
            print(f"  {title}: {summary(command, cpu_s)}", flush=True)


def main(*words: str, cpu_s: float = 400, edge: bool = True, past: bool = True):
    """Print each job's peak memory and times. Words pick the jobs in whose titles they stand."""
    for job in USUAL + JOBS:
        size, counted, command, write = job
        title = f"{size:,} {counted}: {command.format(size)}"
        if not words or any(word in title for word in words):
            print(title, flush=True)
            if edge:
                measure("at this size", command, write, size, cpu_s)
            if past and job in JOBS:
                measure("past it", command, write, size + 1, cpu_s)


if __name__ == "__main__":
    run(main)
