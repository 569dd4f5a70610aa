"""Reading upstreams. Nothing here touches the database."""
