"""Pure functions from the state of the cluster and the time to what should be done next."""
