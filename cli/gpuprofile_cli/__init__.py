"""The `gpuprofile` command."""
