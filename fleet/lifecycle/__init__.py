"""What commands do around a run: load the plan, check the machine, launch, and reset."""
