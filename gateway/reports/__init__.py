"""Questions about stored traces, as the dashboard and the commands ask them."""
