"""Every HTML page, with its template."""
