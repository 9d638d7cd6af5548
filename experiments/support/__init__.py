"""Fit and evaluate the verdicts on sentences, against the people who labelled RAGTruth."""
