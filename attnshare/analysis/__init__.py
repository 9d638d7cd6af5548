"""Tables in; fits, figures and the report out. Never imports torch."""
