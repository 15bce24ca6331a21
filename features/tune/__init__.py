"""Price the levers on a user's own traffic, and choose those that pay."""
