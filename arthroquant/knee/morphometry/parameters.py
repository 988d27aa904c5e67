"""What a user can set when measuring cartilage."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter


@dataclass(frozen=True, kw_only=True)
class MeasureParameters(Parameters):
    weight_bearing_percent: float = parameter(
        60.0,
        "How far cMF and cLF reach from the notch to the back of the condyles. OAI's readings use 60 or 75.",
        unit="%",
        limits=(30, 90),
    )
    check_side: bool = parameter(True, "Refuse a knee whose trochlea has the shape of the other side's.")
