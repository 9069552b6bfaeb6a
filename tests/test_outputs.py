"""No command loses a file, whatever it is told to write and wherever its text goes."""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError
from edfa_jax.files import guard, record
from edfa_jax.files.output import to_json, write_file, write_folder
from linkopt import Amplifier, Channels, Fiber, Link
from tests.edfa_jax import toy
from tests.file_faults import hold, killed_at_rename

ROOT = Path(__file__).parents[1]
LINK = Link(
    Channels(first_thz=193, spacing_ghz=100, count=8),
    [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)],
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linkopt.save(LINK, "link.toml")
    return tmp_path


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def table(simulated, seed):
    return replace(toy.measure(3, seed), simulated=np.full(3, simulated))


def model(adapted, seed):
    loaded = edfa_jax.load("keopsys-booster")
    notes = {"seed": seed} | ({"adapted": [{}]} if adapted else {})
    return type(loaded)(loaded.info.model_copy(update={"provenance": notes}), loaded.arrays)


def link(seed):
    return LINK.replace(launch=linkopt.Launch(power_dbm=seed))


WRITERS = {
    "edfa simulate": lambda seed: edfa_jax.write_measurements(table(True, seed), "x"),
    "edfa predict": lambda seed: edfa_jax.write_measurements(
        table(True, seed), "x", np.ones(table(True, seed).lit.shape)
    ),
    "edfa traces": lambda seed: edfa_jax.write_measurements(
        table(False, seed), "x", notes={"input_file": "abc"}
    ),
    "edfa train": lambda seed: model(False, seed).save("x"),
    "edfa adapt": lambda seed: model(True, seed).save("x"),
    "linkopt calibrate": lambda seed: linkopt.save(link(seed), "x"),
    "linkopt import-gnpy": lambda seed: linkopt.save(link(seed), "x"),
    "linkopt export-gnpy": lambda seed: linkopt.export_gnpy_spectrum(link(seed), "x"),
    "linkopt export-wsp": lambda seed: linkopt.export_wsp(link(seed), "x", 5),
    "linkopt some-json": lambda seed: write_file("x", to_json({"Edfa": [{"p_max": seed}]})),
    "linkopt some-csv": lambda seed: write_file("x", f"element,gain_db\n1,{seed}\n"),
}


def write_as(name, seed):
    with guard.guarding(name, Path("x"), []):
        WRITERS[name](seed)


@pytest.mark.parametrize("first", WRITERS)
def test_a_file_is_replaced_by_its_own_command_and_by_no_other(first):
    write_as(first, 1)
    before = snapshot()
    for second in WRITERS.keys() - {first}:
        with pytest.raises(InputError, match=r"^x: this is .* Choose another output"):
            write_as(second, 2)
    assert snapshot() == before
    write_as(first, 2)
    assert snapshot().keys() == before.keys()
    assert snapshot() != before


def append(text):
    with Path("x").open("a") as file:
        file.write(text)


def edit(old, new):
    Path("x").write_bytes(Path("x").read_bytes().replace(old, new))


def add_column(name, first):
    write_as("edfa traces", 1)
    header, *rows = Path("x").read_text().splitlines()
    pairs = [(header, name), *((row, "3") for row in rows)]
    Path("x").write_text("".join(",".join(p[::-1] if first else p) + "\n" for p in pairs))


USERS_FILES = {
    "table with a note": lambda: add_column("note", first=False),
    "table with a tap": lambda: add_column("output_loss_db", first=True),
    "notes": lambda: Path("x").write_text("Measured on Monday.\n"),
    "table": lambda: edfa_jax.write_measurements(table(False, 0), "x"),
    "UTF-16 table": lambda: Path("x").write_text("In 193,1;Out 193,1\n1;2\n", "utf-16"),
    "link": lambda: linkopt.save(LINK, "x"),
    "terse link": lambda: Path("x").write_text("format = 1\n[ Channels ]  # C band\n"),
    "spectrum": lambda: Path("x").write_text('{"spectrum": [{"f_min": 191e12}]}'),
    "edited import": lambda: (write_as("linkopt import-gnpy", 1), append("tilt_db = 1\n")),
    "corrected table": lambda: (write_as("edfa traces", 1), edit(b",a,", b",d,")),
    "profile": lambda: WRITERS["linkopt export-wsp"](1),
    "edited profile": lambda: (write_as("linkopt export-wsp", 1), edit(b"\t4.00", b"\t4.50")),
    "spectrum laid out alike": lambda: WRITERS["linkopt export-gnpy"](1),
    "edited spectrum": lambda: (write_as("linkopt export-gnpy", 1), edit(b": 32", b": 31")),
    "extended table": lambda: (write_as("edfa traces", 1), append("a,b,18\n")),
}


@pytest.mark.parametrize("kind", USERS_FILES)
def test_no_command_replaces_the_users_own_work(kind):
    USERS_FILES[kind]()
    before = snapshot()
    for name in WRITERS:
        with pytest.raises(InputError, match="Choose another output"):
            write_as(name, 2)
    assert snapshot() == before


def test_predictions_may_be_written_again_beside_their_inputs(command):
    edfa_jax.write_measurements(table(False, 0), "data/inputs.csv")
    edfa_jax.train(toy.measure(3)).save("amp")
    for _ in range(2):
        status, printed, _ = command("edfa", "predict", "amp", "data", "-o", "data/predicted.csv")
        assert (status, "Wrote 3 predicted" in printed) == (0, True)
    assert command("edfa", "predict", "amp", "data", "-o", "data/inputs.csv")[0] == 2


def test_a_wrong_output_is_refused_before_the_work(command):
    Path("notes.txt").write_text("keep")
    Path("locked").touch(0o444)
    Path("models").mkdir()
    for output, cause in [
        ("notes.txt", "not from an earlier `edfa train`"),
        ("locked", "read-only"),
        ("models", "not a plain file"),
        ("notes.txt/model", "not a folder"),
    ]:
        status, _, errors = command("edfa", "train", "absent.csv", "-o", output)
        assert (status, f"error: {output}: " in errors, cause in errors) == (2, True, True)


def test_a_replaced_file_keeps_its_mode_and_errors_name_it(monkeypatch):
    name = "n" * 250
    Path(name).touch(0o600)
    write_file(name, "new")
    assert Path(name).stat().st_mode & 0o777 == 0o600

    def fail(path, content):
        raise OSError(28, "No space left on device", str(path))

    before = snapshot()
    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(InputError, match=r"^link\.toml: .*No space left"):
        linkopt.save(LINK, "link.toml")
    assert snapshot() == before


def test_a_folder_holds_one_run_and_whatever_the_user_put_there():
    write_folder("out", {"result.json": "1", "a.png": "1", "b.png": "1"}, command="edfa compare")
    Path("out/notes.txt").write_text("mine")
    write_folder("out", {"result.json": "2", "a.png": "2"}, command="edfa compare")
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        "result.json",
        "a.png",
        "notes.txt",
    }
    Path("out/a.png").write_text("annotated")
    before = snapshot()
    for contents, name, cause in [
        ({"result.json": "3"}, "edfa evaluate", "result of `edfa compare`"),
        ({"result.json": "3", "a.png": "3"}, "edfa compare", "has been changed"),
        ({"result.json": "3", "notes.txt": "3"}, "edfa compare", "not from an earlier"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_folder("out", contents, command=name)
    assert snapshot() == before


def test_a_result_folder_is_its_commands_alone(command):
    assert command("linkopt", "optimize", "link.toml", "-o", "out")[0] == 0
    before = snapshot()
    for line in ("evaluate link.toml", "evaluate out/optimized.toml", "batch link.toml"):
        status, output, errors = command("linkopt", *line.split(), "-o", "out")
        assert (status, output, "result of `linkopt optimize`" in errors) == (2, "", True)
    assert command("linkopt", "export-gnpy", "link.toml", "-o", "out/result.json")[0] == 2
    assert snapshot() == before
    assert command("linkopt", "optimize", "link.toml", "--objective", "flat", "-o", "out")[0] == 0
    assert snapshot() != before


@pytest.mark.parametrize(
    "content",
    [
        None,
        '[{"name": "result.json", "comm',
        '{"name": 1}',
        '[{"name": 1, "command": 2, "checksum": 3, "size": "4", "in_result": true}]',
    ],
)
def test_without_a_sound_record_nothing_is_replaced(command, content):
    write_folder("out", {"result.json": "1", "summary.csv": "1"}, command="linkopt optimize")
    path = Path("out", record.RECORD_FILE)
    path.write_text(content) if content else path.unlink()
    before = snapshot()
    for name in ("optimize", "evaluate", "batch"):
        status, output, errors = command("linkopt", name, "link.toml", "-o", "out")
        assert (status, output, "Choose another output" in errors) == (2, "", True)
    assert command("linkopt", "export-gnpy", "link.toml", "-o", "out/result.json")[0] == 2
    assert snapshot() == before


def test_a_record_cannot_point_outside_its_folder():
    write_folder("out", {"link.toml": Path("link.toml").read_bytes()}, command="edfa plan")
    path = Path("out", record.RECORD_FILE)
    path.write_text(path.read_text().replace("link.toml", "../link.toml"))
    write_folder("out", {"plan.csv": "1"}, command="edfa plan")
    assert Path("link.toml").exists()


def write_run(number, names="abc"):
    write_folder("out", dict.fromkeys(names, str(number)), command="linkopt optimize")


def runs_in_folder():
    return {path.read_text() for path in Path("out").glob("[!.]*")}


@pytest.mark.parametrize("locked", "abc")
def test_a_locked_file_leaves_the_earlier_result_whole(monkeypatch, locked):
    write_run(1)
    before = snapshot()
    hold(monkeypatch, Path("out", locked))
    with pytest.raises(InputError, match=f"{locked}: cannot replace this file"):
        write_run(2, "abd")
    assert snapshot() == before


def test_a_killed_command_leaves_files_of_one_run_which_the_next_replaces(monkeypatch):
    monkeypatch.setattr(record, "_ABANDONED_S", 0)
    for renames in itertools.count():
        write_run(1)
        assert sorted(path.name for path in Path("out").glob("[!.]*")) == list("abc")
        if not killed_at_rename(renames, Path("out"), lambda: write_run(2, "abd")):
            break
        assert runs_in_folder() != {"1", "2"}
    assert renames > 6


def write_alone(name, content, command="edfa simulate"):
    with guard.guarding(command, Path(name), []):
        write_file(name, content)


def test_commands_side_by_side_lose_no_entry_and_mix_no_results():
    with ThreadPoolExecutor(8) as pool:
        for content in ("first", "second"):  # The second round needs every entry of the first.
            list(pool.map(write_alone, map(str, range(40)), itertools.repeat(content)))
        list(pool.map(write_run, range(40)))
    assert len(runs_in_folder()) == 1


def test_the_record_lists_only_the_files_that_are_there():
    for number in range(5):
        write_alone("kept", str(number))
        write_alone(f"deleted-{number}", "1")
        Path(f"deleted-{number}").unlink()
    write_alone("kept", "last")
    assert [entry.name for entry in record.OutputRecord(Path()).entries] == ["kept"]
    assert sorted(map(str, snapshot())) == [record.RECORD_FILE, "kept", "link.toml"]


def test_an_output_stays_the_commands_own_in_a_copied_folder_with_other_line_endings():
    text = "x" * (2**20 - 1) + "\nend\n"
    write_alone("here/x", text)
    Path("here").rename("there")
    Path("there/x").write_text(text, newline="\r\n")
    write_alone("there/x", "new")


def test_a_large_file_is_read_again_only_if_it_was_touched(monkeypatch):
    hashed, checksum_of = [], record.checksum_of
    monkeypatch.setattr(record, "checksum_of", lambda path: hashed.append(1) or checksum_of(path))
    monkeypatch.setattr(record, "_LARGE_BYTES", 5)
    write_alone("x", "first")
    write_alone("x", "other")
    assert len(hashed) == 2
    Path("x").write_text("mine!")
    os.utime("x", (1, 1))
    with pytest.raises(InputError, match="has been changed"):
        write_alone("x", "third")


def test_a_record_that_cannot_be_written_costs_no_output(command):
    Path(record.RECORD_FILE).mkdir()
    status, text, _ = command("linkopt", "export-gnpy", "link.toml", "-o", "x", "--json")
    assert [found["code"] for found in json.loads(text)["diagnostics"]] == ["record_not_saved"]
    assert (status, "spectrum" in Path("x").read_text()) == (0, True)


def test_escape_codes_in_a_file_do_not_reach_the_terminal(command):
    names = np.full(3, "\x1b]0;title\x07\x9b2J\rx", object)
    edfa_jax.write_measurements(replace(toy.measure(3), unit=names), "t.csv")
    Path("bad.toml").write_text('"\\u001b[2J" = 1')
    printed = [
        *command("edfa", "inspect", "t.csv")[1:],
        *command("linkopt", "evaluate", "bad.toml")[1:],
        *command("linkopt", "\x1b[2J")[1:],
    ]
    assert "\\x1b]0;title" in printed[0]
    assert not set("".join(printed)) & set("\x1b\x07\x9b\r")


def test_a_closed_pipe_loses_no_file_and_a_damaged_cache_heals(folder):
    def run(output, **streams):
        arguments = ["-c", "from linkopt.cli import main; main()", "evaluate", "link.toml"]
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        return subprocess.run([sys.executable, *arguments, *output], env=environment, **streams)

    reader, writer = os.pipe()
    os.close(reader)
    assert run(["-o", "out"], stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    entries = list(Path("cache").glob("*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    again = run(["--json"], capture_output=True)
    assert json.loads(again.stdout) == json.loads(Path("out/result.json").read_bytes())
    assert b"cache" not in again.stderr
    assert max(entry.stat().st_size for entry in entries if entry.exists()) > 50


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
def test_the_cache_stays_within_its_bound_even_if_it_had_none_before(folder):
    code = (
        "from edfa_jax.files import compile_cache as cache\n"
        "cache.MAX_CACHE_BYTES = 100_000; cache.use_cache(); cache.heal_cache()\n"
        "import jax\n"
        "for size in (1, 2, 3): jax.jit(jax.numpy.sin)(jax.numpy.ones(size))"
    )
    (cache := folder / "edfa-jax" / "jax").mkdir(parents=True)
    for number in range(5):
        (cache / f"jit_earlier-{number}-cache").write_bytes(bytes(40_000))
    environment = {key: value for key, value in os.environ.items() if "_CACHE_" not in key}
    environment |= {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list(cache.glob("jit_sin-*-cache"))
    assert sum(entry.stat().st_size for entry in cache.glob("*-cache")) <= 100_000


def test_standard_output_gets_the_file_alone_wherever_it_leads():
    linkopt.export_wsp(LINK, "expected.wsp", 5)
    expected = Path("expected.wsp").read_bytes()
    line = [sys.executable, "-c", "from linkopt.cli import main; main()", "export-wsp", "link.toml"]
    line += ["--source-dbm", "5", "-o", "/dev/stdout"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    piped = subprocess.run(line, env=environment, capture_output=True, check=True)
    assert piped.stdout == expected
    assert b"Wrote the launch" in piped.stderr
    with Path("log").open("wb", buffering=0) as log:
        log.write(b"before\n")
        subprocess.run(line, env=environment, stdout=log, check=True)
        log.write(b"after\n")
    assert Path("log").read_bytes() == b"before\n" + expected + b"after\n"


def test_a_pipe_or_device_takes_one_file_and_is_never_replaced(command):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        assert command("linkopt", "export-gnpy", "link.toml", "-o", "pipe")[0] == 0
        assert "spectrum" in json.loads(reader.read())
    assert command("linkopt", "export-gnpy", "link.toml", "-o", os.devnull)[0] == 0
    for line, cause in [
        ("optimize link.toml -o pipe", "writes several files"),
        ("calibrate link.toml absent.csv -o /dev/stdout", "writes several files"),
        ("export-gnpy link.toml -o /dev/stdout --json", "both write to standard output"),
        ("export-gnpy link.toml -o - --json", "both write to standard output"),
    ]:
        status, _, errors = command("linkopt", *line.split())
        assert (status, cause in errors) == (2, True)
    assert Path("pipe").is_fifo()
    assert sorted(path.name for path in Path().iterdir()) == ["link.toml", "pipe"]


def test_file_names_need_not_be_utf8(command):
    home = Path(os.fsdecode(b"mesur\xe9"))
    edfa_jax.write_measurements(replace(toy.measure(3), named=np.zeros(3, bool)), home / home)
    assert json.loads(command("edfa", "inspect", home / home, "--json")[1])["units"].keys() == {
        "mesur%E9"
    }
    model(False, 0).save(home / "m.safetensors")
    amplifier = Amplifier(model=home / "m.safetensors", output_power_dbm=15)
    linkopt.save(LINK.replace(elements=[amplifier]), "out/link.toml")
    assert linkopt.load("out/link.toml").files[1] == (home / "m.safetensors").resolve()
