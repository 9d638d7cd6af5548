"""Turn tables into sentences, printed tables and the HTML report."""
