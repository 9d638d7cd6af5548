"""One module for each subject of the analysis, with its tables, findings, figures and captions."""
