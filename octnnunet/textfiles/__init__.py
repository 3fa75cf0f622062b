"""JSON files and tables, read as users really save them."""
