"""An HTTP server between any agent and its provider. It needs the extra `gateway`."""
