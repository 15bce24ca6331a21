"""What the stages know about text: its kinds, its shapes, and the words of markers."""
