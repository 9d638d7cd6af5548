"""python -m experiments.benchmark [SECTION...]"""

import sys

from experiments.benchmark import footprint, speed

SECTIONS = {
    "protocol": speed.protocol,
    "needles": speed.needles,
    "sharing": speed.sharing,
    "precision": speed.precision,
    "olmo": speed.olmo,
    "paper": speed.paper,
    "memory": footprint.memory,
    "fit": footprint.fit,
}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()!r}. Choose from: {', '.join(SECTIONS)}.")
for name in sys.argv[1:] or SECTIONS:
    for line in SECTIONS[name]():
        print(line, flush=True)
