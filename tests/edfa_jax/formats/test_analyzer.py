"""One comb, written in every way, reads the same; what cannot be read is refused by name."""

import itertools

import numpy as np
import pytest

from edfa_jax import InputError, read_trace

LIGHT = 299_792.458
COMB_THZ, COMB_DBM = 194 + 0.05 * np.arange(4), np.array([-20.0, -23, -17, -26])
THZ = np.arange(193.9, 194.25, 0.003)
NM, GHZ_PER_NM = LIGHT / THZ, 1000 * THZ**2 / LIGHT
AIR_NM = NM / 1.0002733
MW_PER_GHZ = 1e-10 + (
    10 ** (COMB_DBM / 10) * np.exp(-0.5 * ((THZ[:, None] - COMB_THZ) / 0.005) ** 2)
).sum(axis=1) / (5 * np.sqrt(2 * np.pi))


def db(values):
    return 10 * np.log10(values)


MW = MW_PER_GHZ * 0.05 * GHZ_PER_NM
DBM, PER_NM, RBW = db(MW), db(MW_PER_GHZ * GHZ_PER_NM), "Resolution 0.05 nm\n"

AXES = {
    "nm": NM,
    "µm": NM / 1e3,
    "pm": NM * 1e3,
    "mm": NM / 1e6,
    "m": NM / 1e9,
    "Å": NM * 10,
    "nm, air": AIR_NM,
    "THz": THZ,
    "GHZ": THZ * 1e3,
    "MHz": THZ * 1e6,
    "Hz": THZ * 1e12,
    "PHz": THZ / 1e3,
    "cm⁻¹": 1e7 / NM,
    "1/cm": 1e7 / NM,
}
RESOLUTIONS = {
    "Resolution: 0.05 nm": 0.05 * GHZ_PER_NM,
    "RBW (pm),20": 0.02 * GHZ_PER_NM,
    "resolution_bandwidth_m = 1e-10": 0.1 * GHZ_PER_NM,
    "Res BW,0.00007,um": 0.07 * GHZ_PER_NM,
    "RBW [Hz],2.5E+09": 2.5,
    "# RBW=150MHz": 0.15,
    "Resolution,0.005\nResolution unit,THz": 5,
    "Resolution 0.2 cm^-1": 5.99585,
}
LEVELS = {
    "dBm": lambda ghz: db(MW_PER_GHZ * ghz),
    "mdBm": lambda ghz: 1000 * db(MW_PER_GHZ * ghz),
    "dBW": lambda ghz: db(MW_PER_GHZ * ghz) - 30,
    "W": lambda ghz: MW_PER_GHZ * ghz / 1e3,
    "MW": lambda ghz: MW_PER_GHZ * ghz,
    "μW": lambda ghz: MW_PER_GHZ * ghz * 1e3,
    "pW": lambda ghz: MW_PER_GHZ * ghz * 1e9,
    "dBm/nm": lambda ghz: PER_NM,
    "dBm / 0.1 nm": lambda ghz: PER_NM - 10,
    "dBm/12.5GHz": lambda ghz: db(MW_PER_GHZ * 12.5),
    "mW per GHz": lambda ghz: MW_PER_GHZ,
    "W/Hz": lambda ghz: MW_PER_GHZ / 1e12,
    "nW nm-1": lambda ghz: MW_PER_GHZ * GHZ_PER_NM * 1e6,
}
PLACES = [
    "X ({x});Level ({y})",
    "Axis;Power\n{x};{y}",
    "X unit;{x}\nY unit;{y}",
    "# axis [{x}]  power [{y}]",
]


@pytest.fixture
def read(tmp_path):
    def comb_dbm(header, *columns, footer="", **options):
        columns = np.column_stack(columns or (NM, DBM))
        path = tmp_path / "trace.csv"
        text = {"header": header, "footer": footer, "comments": "", "encoding": "utf-8"}
        np.savetxt(path, columns, "%.10g", ";", **text)
        return read_trace(path, **options).power_dbm(COMB_THZ, 50)

    return comb_dbm


def right(power_dbm):
    return np.abs(power_dbm - COMB_DBM).max() < 0.01


@pytest.mark.parametrize("level", LEVELS)
def test_every_combination_of_units(read, level):
    places = itertools.cycle(PLACES[:3] if len(level) % 2 else PLACES[::-1][:3])
    for (axis, values), (line, ghz) in itertools.product(AXES.items(), RESOLUTIONS.items()):
        header = f"{line}\n{next(places).format(x=axis, y=level)}"
        assert right(read(header, values, LEVELS[level](ghz))), header


ANRITSU = "Value In Air/Vacuum,{},\nResolution,{},nm\nActual Resolution,{},nm\nVBW,1000,Hz\n"
THORLABS = (
    "#Thorlabs FTS\n[SpectrumHeader]\n#XAxisUnit;{}\n#YAxisUnit;{}\n#Resolution;2e-01\n[Data]"
)
YOKOGAWA = '70BCSVG\n[MEAS SETTING]\n"RESLN",0.5\n"MEASWL",0\n[TRACE A]\n{}\n[TRACE DATA]\n'
START = f"Start,{AIR_NM.min():.2f},nm\n"
FORMS = [
    (ANRITSU.format("Air", 0.07, 0.05) + "Trace,A\nStop,1,nm", AIR_NM, MW),
    (
        f"Trace,A\n{ANRITSU.format('Air', 1, 1)}Trace,B\n{ANRITSU.format('Vacuum', 0.07, 0.05)}"
        "Wavelength(B),Level(B)",
        NM,
        MW,
    ),
    (
        f"Trace,A\nStart,1100,nm\n{ANRITSU.format('Vacuum', 1, 1)}"
        f"Trace,B\n{START}{ANRITSU.format('Air', 0.07, 0.05)}",
        AIR_NM,
        DBM,
    ),
    (ANRITSU.format("Air", 1, 1) + "Trace,A\nResolution,0.05,nm", AIR_NM, DBM),
    (THORLABS.format("nm_air", "dBm"), AIR_NM, db(MW_PER_GHZ * 5.99585)),
    (THORLABS.format("nm_vac", "mW"), NM, MW_PER_GHZ * 5.99585),
    (THORLABS.format("cm-1", "dBm/nm"), 1e7 / NM, PER_NM),
    (YOKOGAWA.format('"RESLN",0.05') + "TrA(WL),TrA(Level)[LOG]", AIR_NM, DBM),
    (YOKOGAWA.format('"RESLN",0.05\n"MEASWL",1') + "TrA(WL),TrA(Level)[LIN]", NM, MW),
    (YOKOGAWA.format('"LSUNT",1\n"RESLN",0.05'), AIR_NM, PER_NM),
    (YOKOGAWA.format('"RESLN",0.05\n"WLFREQ",1'), THZ, DBM),
    ("Start,Stop\n1543,1546\n# Taken at 50 pm resolution\nBandwidth 1 kHz", NM, DBM),
    ("Resolution 0.06 nm\nNoise bandwidth 0.05 nm", NM, DBM),
    (RBW + "Unit,W\nWavelength,Level", NM, MW / 1000),
    (RBW + "Units: nm, uW", NM, MW * 1000),
    (RBW + "Unit,amp-1\nWavelength (nm),Power (input) [dBm]", NM, DBM),
    (RBW + "# Levels in dBm/nm, 117 points", NM, PER_NM),
    (RBW + "Reference level,1,mW\nRef level (W),0.1\nLog scale,10,dB/div\nMode,CW", NM, DBM),
    ("Sampling resolution 0.004 nm\nVideo bandwidth 1 kHz\n" + RBW + "RBW 6.3 GHz", NM, DBM),
    ("Wellenlänge/nm;Pegel/dBm (RBW 0,05 nm)", NM, DBM),
    ("wavelength_air_nm;psd_dbm_per_nm", AIR_NM, PER_NM),
    (RBW + "Level (dBm),Wavelength (nm)", DBM, NM),
    (RBW + ",Wavelength (nm),Level (mW)", np.arange(len(NM)), NM, MW),
    *(
        (RBW + line, AIR_NM, DBM)
        for line in (
            "Medium: AIR",
            "# wavelengths in standard air",
            "Wavelength Type,Air",
            "Vacuum wavelength,Off",
            "VAC/AIR=air",
            "Standard,Air",
            "InAir,true",
            "Air (not vacuum)",
            "Wavelength (nm),Level\n(air),dBm",
        )
    ),
    *(
        (RBW + line, NM, DBM)
        for line in (
            "Air temperature in lab,23",
            "Site,Bel Air",
            "Cooling,Air",
            "Noise level,-70,dBm/nm",
            "Unit,amp-1",
            "Air,False",
            "Power density,Off",
            "Wavelength (nm),PSD (dBm/RBW)",
            "WL mode;Vacuum",
        )
    ),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form[0][-50:])
def test_makers_layouts_and_peoples_headers(read, form):
    assert right(read(*form))


def test_settings_may_follow_the_numbers(read):
    assert right(read("", AIR_NM, DBM, footer='"RESLN",0.05\n"MEASWL",0\n[EndOfFile]'))


@pytest.mark.parametrize(
    ("header", "columns", "named"),
    [
        (RBW + "nm;Level (a.u.)", (NM, MW), r"\(a\.u\.\)"),
        (RBW + "nm;Level (dB)", (), r"\(db\)"),
        (RBW + "nm;intensity_counts", (NM, MW), "counts"),
        (RBW + "nm;mW/cm2", (NM, MW), "mw/cm2"),
        (RBW + "nm;Level (1e-3 W)", (NM, MW), "1e-3 w"),
        (RBW + "nm;Power (mW) x 1000", (NM, MW), "x 1000"),
        (RBW + "nm;Power density (dBm)", (), "density.*per what bandwidth"),
        (RBW + "Power density,On", (), "density,on"),
        (RBW + "Levels normalized to 0.1 nm", (), "normalized to 0.1 nm"),
        (RBW + "nm;dBm/sr", (), "dbm/sr"),
        (RBW + "Unit,furlongs", (), "furlongs"),
        (THORLABS.format("nm_air", "dBm_norm"), (), "dbm norm"),
        (THORLABS.format("eV", "dBm"), (1239.84 / NM, DBM), r"\(ev\)"),
        (RBW + "Frequency (THz);dBm", (), r"frequency \(thz\)"),
        (RBW, (NM, MW), "--level-unit"),
        (RBW + "nm;dBm", (NM, MW), "do not look logarithmic"),
        (RBW + "Y unit;dBm/nm\nWavelength;Level (dBm)", (), "different units"),
        ("Resolution 3 px", (), "3 px"),
        ("Resolution 0.05", (), "resolution 0.05"),
        ("RBW 12,500 MHz", (), "12,500"),
        (RBW + "RBW 1 GHz", (), "says both"),
        (RBW + "Air/Vacuum,1", (), "air/vacuum,1"),
        (RBW + "Medium,nitrogen", (), "nitrogen"),
        (YOKOGAWA.format('"LSUNT",7'), (), "lsunt,7"),
        ("Trace,A\nRBW 0.05 nm\nTrace,B\nRBW 1 nm", (), "says both"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(read, header, columns, named):
    with pytest.raises(InputError, match=rf"trace\.csv: .*{named}"):
        read(header, *columns)


def test_options_stand_in_for_what_is_not_understood(read):
    options = {"resolution_nm": 0.05, "air": True, "level_unit": "uW"}
    assert right(read("RBW 3 px\nMedium,?x\nnm;counts", AIR_NM, MW * 1000, **options))


def test_one_of_several_traces_is_picked_and_never_guessed(read, tmp_path):
    header = YOKOGAWA.format('"RESLN",0.1\n[TRACE B]\n"RESLN",0.05')
    header += "TrA(WL),TrA(Level)[LOG],TrB(WL),TrB(Level)[LOG]"
    assert right(read(header, AIR_NM, np.full(len(NM), -210), AIR_NM, DBM))
    assert right(read(header, AIR_NM, DBM, AIR_NM, DBM, trace="B"))
    with pytest.raises(InputError, match="`A`, `B`"):
        read(header, AIR_NM, DBM, AIR_NM, DBM)
    rows = "".join(f"{nm:.5f} nm,{dbm:.3f} dBm\n" for nm, dbm in zip(NM, DBM, strict=True))
    (tmp_path / "two.csv").write_text(f"Trace A\nRBW 1 nm\n{rows}Trace B\n{RBW}{rows}")
    assert right(read_trace(tmp_path / "two.csv", trace="b").power_dbm(COMB_THZ, 50))


def test_the_shared_exports_give_their_comb(shared):
    for path in (shared / "cases/traces").iterdir():
        power_dbm = read_trace(path).power_dbm(193 + 0.05 * np.arange(6), 50)
        assert power_dbm == pytest.approx(-10 - np.arange(6), abs=0.03), path.name


@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,"])
def test_a_spreadsheets_thousands_are_no_decimals(marks, tmp_path):
    rows = "".join(f"{nm:,.4f};{dbm:.3f}\n" for nm, dbm in zip(NM, DBM, strict=True))
    (tmp_path / "t.csv").write_text(RBW + rows.translate(str.maketrans(",.", marks)), "utf-8")
    assert right(read_trace(tmp_path / "t.csv").power_dbm(COMB_THZ, 50))
