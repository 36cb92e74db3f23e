"""What the tests of faults share: a seed, and how long they go on."""

import os
import random

# make soak sets the first; a failure is tried again with the second.
LONG = bool(os.environ.get("CLOCHE_SOAK"))
SEED = int(os.environ.get("CLOCHE_SEED", "1"))


def chance(purpose):
    return random.Random(f"{SEED} {purpose}")


def rounds(short, long):
    return long if LONG else short
