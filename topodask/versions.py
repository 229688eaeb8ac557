"""The version of the physics, which keeps results of a corrected calculation apart from earlier ones."""

FIRST_PHYSICS = 1
"""What was stored without a version has this one."""

PHYSICS_VERSION = 2
"""Raise it with any change to the numbers: transfer functions, covariances, draws, rotations or instruments.

It enters every cache key, recipe, stage key and checkpoint, so nothing made before is reused or grown.
"""


def physics_version() -> int:
    """The version of the physics that this topodask computes with."""
    return PHYSICS_VERSION


def physics_stamp() -> list[str]:
    """What the version adds to the inputs of a stored result's key: nothing for the first."""
    return [] if PHYSICS_VERSION == FIRST_PHYSICS else [f"physics {PHYSICS_VERSION}"]
