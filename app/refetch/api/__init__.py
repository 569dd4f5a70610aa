"""The REST API: routes beside their schemas."""
