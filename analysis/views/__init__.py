"""One module for each kind of study: its summary, tables, figures and findings."""
