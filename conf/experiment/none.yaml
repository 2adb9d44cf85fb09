# A grid given on the command line.
name: sweep
overrides: []
parts:
  all: []
figures: [] # one for each task and shift
claims: []
