"""Pure functions from stored results to node keys, summaries and metrics."""
