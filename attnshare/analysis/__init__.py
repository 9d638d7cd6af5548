"""Turn trials into tables, findings, figures and a report.

Nothing here imports torch, or names a task or a condition.
"""
