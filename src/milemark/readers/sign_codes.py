"""The codes by which countries' catalogues name the signs that Milemark reads."""

_RHO = "\N{GREEK CAPITAL LETTER RHO}"
# A country's signs for a speed limit, for "stop" and for "yield". Those not listed use Germany's.
_CODES = {
    "Germany": (("274", "274.1"), "206", "205"),
    "United States": (("R2-1",), "R1-1", "R1-2"),
    "Spain": (("r301",), "r2", "r1"),
    "Argentina": (("R15",), "R27", "R28"),
    "Belgium": (("C43",), "B5", "B1"),
    "Croatia": (("B31",), "B02", "B01"),
    "France": (("B14",), "AB4", "AB3a"),
    "Greece": ((f"{_RHO}-32", "P-32"), f"{_RHO}-2", f"{_RHO}-1"),
    "Russia": (("3.24",), "2.5", "2.4"),
}
SPEED_SIGNS = {sign for limits, _, _ in _CODES.values() for sign in limits}
STOP_SIGNS = {stop for _, stop, _ in _CODES.values()}
YIELD_SIGNS = {sign for _, _, sign in _CODES.values()}
SIGNS_IN_MPH = {"R2-1"}
END_OF_LIMIT_SIGNS = {"274.2", "278", "282"}  # Germany's
