"""Run an experiment: plan its units of work, measure them here or on a cluster, audit them, and store them."""
