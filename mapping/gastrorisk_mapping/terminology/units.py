"""Units of the numeric factors."""

from gastrorisk_mapping.terminology.terms import HEIGHT, WEIGHT

# For each factor, the size of each unit in kilograms, metres, kg/m² or years.
# The empty string is for a number without a unit.
UNIT_SCALES: dict[str, dict[str, float]] = {
    WEIGHT: {"g": 0.001, "[oz_av]": 0.028349523125}
    | dict.fromkeys(["kg", "kgs", "kilogram", "kilograms", "公斤", "千克"], 1.0)
    | {"斤": 0.5}
    | dict.fromkeys(["[lb_av]", "lb_av", "lb", "lbs", "pound", "pounds"], 0.45359237),
    HEIGHT: {"m": 1, "米": 1, "mm": 0.001, "[ft_i]": 0.3048, "ft": 0.3048}
    | dict.fromkeys(["cm", "centimeter", "centimeters", "centimetre", "centimetres", "厘米"], 0.01)
    | dict.fromkeys(["[in_i]", "in_i", "[in_us]", "in", "inch", "inches"], 0.0254),
    "bmi": dict.fromkeys(["", "1", "kg/m2", "kg/m^2", "kg/m²", "kg.m-2"], 1),
    "age": dict.fromkeys(["", "a", "y", "yr", "yrs", "year", "years", "岁"], 1),
}
NUMERIC_FACTORS = list(UNIT_SCALES)
