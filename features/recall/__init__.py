"""`thinwire recall`: fetch text that was withheld."""
