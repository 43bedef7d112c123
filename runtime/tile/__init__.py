"""The tile engine's geometry: pure, and shared by planners, tests and users. See docs/tiles.md."""
