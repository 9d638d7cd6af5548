"""Group trials, and estimate means, rates and regressions with their intervals."""
