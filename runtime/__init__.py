"""Plans, compiles and launches generated kernels. Private: users import from `kernloom`."""
