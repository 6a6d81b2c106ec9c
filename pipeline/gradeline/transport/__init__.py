"""Messages between processes: the only importer of zmq."""
