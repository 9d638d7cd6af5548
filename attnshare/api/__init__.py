"""The public functions. Each imports torch, statsmodels or seaborn only when it is called."""
