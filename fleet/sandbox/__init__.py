"""A job's rights, enforced by the kernel, and its one network exit."""
