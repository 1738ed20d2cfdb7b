"""Hosts: the places where a job's runner is started. One is a tmux window on this machine, the other a Ray node."""

from typing import Protocol

from fleet.runner.job import JobFolder


class Host(Protocol):
    local: bool  # False: its jobs run on machines with their own disks and logins

    def start(self, folder: JobFolder, title: str) -> None:
        """Start a runner for the job in that folder, and block until the job is claimed.

        From then on the folder is the only channel: its lock, its live figures and its end record.
        """

    def close(self) -> None:
        """Release what the host holds. The run has ended, and no job is running."""
