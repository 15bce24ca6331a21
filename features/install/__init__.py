"""`thinwire install`: send the coding clients through thinwire in every new shell."""
