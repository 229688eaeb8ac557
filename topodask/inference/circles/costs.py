"""What the searches for circles take, scaled from one x86 core at ℓmax = 200."""

from ...cost import Cost
from .scanner import Scanner
from .sharded import simulated_shards
from .shards import Layout

_MEASURED_LMAX = 200
_TRANSLATIONS = Cost(3.0, 8e8)  # of one sky
_TERMS = Cost(30, 4e8)
_BACK_TO_BACK = Cost(280, 1e8)
_OFF_AXIS = Cost(1.65e5, 1.1e9)


def _scaled(cost: Cost, scanner: Scanner, power: int) -> Cost:
    size = scanner.lmax / _MEASURED_LMAX
    return Cost(cost.seconds * size**power, cost.memory * size**3)


def cost_of_terms(scanner: Scanner) -> Cost:
    one, fields = _scaled(_TERMS, scanner, 4), len(scanner.fields)
    return Cost(one.seconds * fields**2, one.memory * fields**1.5)


def cost_of_search(scanner: Scanner, simulations: int, layout: Layout | None) -> Cost:
    """With nothing cached."""
    one = _scaled(_TRANSLATIONS, scanner, 3)
    cost = Cost(one.seconds * (simulations + 1), one.memory * (1 + simulations / 100))
    if layout is None:
        return cost
    skies = 1 + len(simulated_shards(layout, simulations)) / len(layout)
    terms, scan = cost_of_terms(scanner), _scaled(_BACK_TO_BACK, scanner, 4)
    seconds, memory = scan.seconds * len(scanner.fields), terms.memory + scan.memory
    if layout.is_off_axis:
        off_axis = _scaled(_OFF_AXIS, scanner, 5)
        seconds, memory = seconds + off_axis.seconds, memory + off_axis.memory
    return cost + Cost(terms.seconds + skies * seconds, memory)
