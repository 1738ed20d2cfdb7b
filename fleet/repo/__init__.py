"""All that fleet does with git. The host's git never reads a folder that a worker wrote.

Start at `checkouts`: it turns a commit into a job's folder, and the folder back into a tree.

The user's repository   git, repository, trees, refs, worktrees, diffs, messages, project_files
Merging                 merges, merge_attributes, union, patches
Shipping                rewrite, taken
Making a checkout       contents, gitdirs, index_file, setup_cache, setup_layers, file_times, hooks, ignored, copies
Reading one back        manifest, snapshots, screening, filters, paths
Submodules and LFS      submodules, submodule_changes, lfs, lfs_changes, missing
Without a checkout      in_place
On another machine      remote, bundles
"""
