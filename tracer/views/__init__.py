"""Ways to read a trace or the result of an analysis. Collecting and formatting never mix."""
