"""From a config to blocks that can be timed, and what they cost in FLOPs and bytes."""
