"""The engine on files: elision, and the choice of files within a budget."""
