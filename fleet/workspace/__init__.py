"""All that fleet does with git. The host's git never reads a folder that a worker wrote.

Start at `checkouts`: it turns a commit into a job's folder, and the folder back into a tree.

The user's repository   git, repository, refs, worktrees, operations, supported, combine, diffs, messages
Making a checkout       gitdirs, extras, copies, relocation
Reading one back        origin, survey, snapshots, screening, filters, saving, reflog, paths
In place                in_place, nested, unrecorded
On another machine      shipping, receiving, bundles
"""
