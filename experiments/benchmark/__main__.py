"""python -m experiments.benchmark [SECTION...]"""

import sys

from experiments.benchmark import decoding, footprint, generation, host, inside, jobs, judging, speed

SECTIONS = {
    "protocol": speed.protocol,
    "protocol-mkl": speed.protocol_as_on_intel,
    "needles": speed.needles,
    "audit": speed.audit,
    "sharing": speed.sharing,
    "chunks": speed.chunks,
    "generation": generation.generation,
    "decoding": decoding.decoding,
    "step": decoding.host_step,
    "hybrid": jobs.hybrid,
    "job": jobs.whole_job,
    "sentences": jobs.sentence_check,
    "judge": judging.long_replies,
    "attribution": jobs.attribution,
    "patching": inside.patching,
    "evictions": inside.evictions,
    "precision": speed.precision,
    "olmo": speed.olmo,
    "paper": speed.paper,
    "host": host.host,
    "gpu-plan": host.gpu_plan,
    "storing": host.storing,
    "memory": footprint.memory,
    "fit": footprint.fit,
    "rows": footprint.rows,
}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()!r}. Choose from: {', '.join(SECTIONS)}.")
for name in sys.argv[1:] or SECTIONS:
    for line in SECTIONS[name]():
        print(line, flush=True)
