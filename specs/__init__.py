"""The built-in specs, one family to a file, and the tables that they share."""
