"""Measures the machine that it runs on. Knows nothing of Kubernetes."""
