"""The report of a study: one HTML page and its figures, drawn from plain results."""
