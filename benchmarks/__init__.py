"""Races kernloom against its peers: `make bench`."""
