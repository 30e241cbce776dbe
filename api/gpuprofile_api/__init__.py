"""What the agent, the operator and users' programs agree on: the spec, the result, the status and key names."""

__version__ = "0.1.0"
