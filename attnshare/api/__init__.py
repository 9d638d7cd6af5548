"""The public functions. Each imports torch, statsmodels or matplotlib only when it is called."""
