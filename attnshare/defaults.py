"""What `probe`, `profile` and `inspect` do when they are told nothing."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBE = {"lengths": (256, 512, 1024), "conditions": ("neutral", "masked", "competing"), "trials": 32, "needles": 4}
PROFILE_MINUTES = 10.0

BASE = "base"  # the variant of a model that has no other name
