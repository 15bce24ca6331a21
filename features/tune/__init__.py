"""`thinwire tune`: price each lever on the user's own traffic."""
