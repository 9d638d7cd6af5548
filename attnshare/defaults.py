"""What `probe` and `inspect` do when they are told nothing."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTHS = (256, 512, 1024)
CONDITIONS = ("neutral", "masked", "competing")
TRIALS = 32
NEEDLES = 4
