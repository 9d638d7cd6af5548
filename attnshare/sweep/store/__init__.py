"""A result folder on disk: its Parquet files, and the record of the run that wrote them."""
