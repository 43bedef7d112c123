"""Turns plans into files that a program without Python can use.

functions   a case becomes a launch function, with the help of
  leading     which sizes its plan serves; `outlines` and `formulas` say how the plan then changes
  parameters  what the function takes, and what it asks of numbers
units       the functions' programs become a CUDA file for each family and dtype
c           the functions become C, which calls what is in templates/launching.c
manifest    and JSON
folder      gathers the files
"""
