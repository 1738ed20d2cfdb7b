"""Git: worktrees, snapshots and merges."""
