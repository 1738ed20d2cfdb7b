"""The engine: it runs the jobs that tasks ask for, durably and within the budget, and knows no type of fleet."""
