"""Self-contained pages, with their tables as CSV and LaTeX and their figures as SVG."""
