"""Relay WebSocket connections, and make an exchange of each response on one."""
