"""Where a runner runs."""
