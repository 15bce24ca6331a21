"""The products beside the gateway, a folder each. Nothing on the path of a request imports them."""
