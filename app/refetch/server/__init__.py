"""The HTTP server and the process around it, which the relay and the proxy share."""
