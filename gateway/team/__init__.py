"""A gateway that several people share: their tokens and their budgets."""
