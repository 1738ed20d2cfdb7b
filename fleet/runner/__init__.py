"""The program in a pane: starts one job, meters it, stops it and records its end."""
