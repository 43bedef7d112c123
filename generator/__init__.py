"""Turns specs into CUDA sources and Python wrappers. Private: users run `kernloom generate`."""
