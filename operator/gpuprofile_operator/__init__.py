"""Decides what to measure and publishes the results. Never imports torch."""
