"""All that fleet does with git. The host's git never reads a folder that a worker wrote.

Start at `checkouts`: it turns a commit into a job's folder, and the folder back into a tree.

The user's repository   git, repository, refs, worktrees, merges, diffs, messages
Making a checkout       gitdirs, setup_cache, copies
Reading one back        manifest, snapshots, screening, filters, paths
Without a checkout      in_place
On another machine      remote, bundles
"""
