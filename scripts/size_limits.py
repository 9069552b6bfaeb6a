"""The rows of the manual's table of size limits: a subject, what is counted, and the constant."""

_BY_SUBJECT = {
    "Measurements": [
        ("Size of a table", "edfa_jax.files.text:MAX_FILE_BYTES"),
        ("Size of a workbook, unpacked", "edfa_jax.formats.workbook:MAX_UNPACKED_BYTES"),
        ("Size of a JSON file", "edfa_jax.formats.cosmos:MAX_JSON_BYTES"),
        ("Size of an analyzer trace", "edfa_jax.formats.analyzer:MAX_TRACE_BYTES"),
        ("Columns of a table", "edfa_jax.formats.rows:MAX_COLUMNS"),
        ("Channels in the files that are read together", "edfa_jax.formats.table:MAX_CHANNELS"),
        ("Records that are read or simulated together", "edfa_jax.data.measurements:MAX_RECORDS"),
        ("Those records times their channels", "edfa_jax.data.measurements:MAX_READINGS"),
    ],
    "Training": [
        ("Units", "edfa_jax.workflows.training:MAX_UNITS"),
        ("Units times channels", "edfa_jax.workflows.training:MAX_UNIT_CHANNELS"),
        ("Size of a model file", "edfa_jax.models.storage:MAX_BYTES"),
    ],
    "Comparing": [
        ("Units", "edfa_jax.comparison.running:MAX_UNITS"),
        ("Records times channels", "edfa_jax.comparison.running:MAX_READINGS"),
        ("Folds", "edfa_jax.comparison.splitting:MAX_FOLDS"),
        ("Amplifiers in a test chain (`--spans`)", "edfa_jax.comparison.running:MAX_SPANS"),
    ],
    "Simulator": [
        ("Units", "edfa_jax.simulator.bench:MAX_UNITS"),
        ("Channels", "edfa_jax.simulator.bench:MAX_CHANNELS"),
    ],
    "Measurement plan": [
        ("Spectra", "edfa_jax.workflows.planning:MAX_SPECTRA"),
        ("Channels", "edfa_jax.workflows.planning:MAX_CHANNELS"),
    ],
    "Link": [
        ("Size of a link file or a network file", "linkopt.formats.link_file:MAX_FILE_BYTES"),
        ("Channels", "linkopt.spec.sections:MAX_CHANNELS"),
        ("Elements, with repeats written out", "linkopt.elements.repeats:MAX_ELEMENTS"),
        ("Elements times the square of the channel count", "linkopt.cascade.link:MAX_COUPLINGS"),
        ("Transceiver modes", "linkopt.spec.sections:MAX_MODES"),
        ("Size of an Open ROADM catalog", "linkopt.formats.openroadm:MAX_FILE_BYTES"),
    ],
    "Span": [
        ("Sections of fiber", "linkopt.elements.fiber.span:MAX_SECTIONS"),
        (
            "Points along it at which Raman gain is solved",
            "linkopt.elements.fiber.sampling:MAX_GAIN_NODES",
        ),
        ("Raman pumps times those points", "linkopt.elements.fiber.sampling:MAX_PUMP_NODES"),
    ],
    "Optimizing": [
        ("Launch powers and settings that may move", "linkopt.search.variables:MAX_VARIABLES"),
    ],
    "Calibration": [
        ("Records: table rows, or polls of a monitor", "linkopt.telemetry.tracks:MAX_RECORDS"),
        (
            "Spectra, total powers and ratios read, times the link's channels",
            "linkopt.telemetry.readings:MAX_VALUES",
        ),
        (
            "Elements times channels. Fewer than 100 channels count as 100",
            "linkopt.telemetry.reading:MAX_ELEMENT_CHANNELS",
        ),
        ("Size of a `.posterior` file", "linkopt.cascade.posterior:MAX_BYTES"),
        ("Size of a map file", "linkopt.telemetry.mapping:MAX_MAP_BYTES"),
    ],
    "Network": [
        ("Lines", "linkopt.network.network:MAX_LINES"),
        ("Lightpaths", "linkopt.network.network:MAX_LIGHTPATHS"),
        ("Lines on one lightpath's route", "linkopt.network.records:MAX_HOPS"),
        (
            "Elements times the square of the channel count, summed over the lines in use. "
            "Fewer than 100 channels count as 100",
            "linkopt.network.network:MAX_COUPLINGS",
        ),
        ("Lightpaths read in a calibration", "linkopt.network.calibration:MAX_READ_LIGHTPATHS"),
        ("Lines that those cross", "linkopt.network.calibration:MAX_READ_LINES"),
    ],
    "Plan of change": [
        ("Steps, beyond one for each device", "linkopt.changes.ordering:MAX_EXTRA_STEPS"),
        ("Devices that change, times lines", "linkopt.changes.of_network:MAX_LINE_STATES"),
    ],
    "Batch": [("Jobs", "linkopt.batch.sweeps:MAX_JOBS")],
    "GNPy import": [
        ("Size of a file", "linkopt.formats.gnpy.files:MAX_FILE_BYTES"),
        ("Length of a fiber in km", "linkopt.formats.gnpy.design:MAX_FIBER_KM"),
    ],
}
SIZE_LIMITS = [(subject, *row) for subject, rows in _BY_SUBJECT.items() for row in rows]
