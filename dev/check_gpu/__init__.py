"""`make check-gpu` and `make offline-wheels`.

They start in a Python that has none of our dependencies, so only the steps' own processes may import any.
"""
