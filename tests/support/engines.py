def engines(database):
    """Every SQLAlchemy engine that a statement may go through, for listening to."""
    found = [database._reader.sync_engine, database._writer.sync_engine]
    return found if database.postgres else [*found, database._thread.engine]
