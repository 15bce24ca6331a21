"""What past traffic would have cost with other levers."""
