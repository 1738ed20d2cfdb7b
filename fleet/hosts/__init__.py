"""Hosts: the places where a job's runner is started. One is a tmux window on this machine, the other a Ray node."""
