"""The local clusters, the demo and the generators. Not part of the wheel."""
