"""Message types: the first frame of each message between the pool and a worker."""

HELLO = b"hello"  # from a worker: it is connected
CHAIN = b"chain"  # to a worker, with a ChainSpec: use these stages from the next task on
READY = b"ready"  # from a worker: it has built the stages
REFUSED = b"refused"  # from a worker, with an error message: it could not build them
PIECES = b"pieces"  # in both directions, with the frames of `pack_batch`; replies keep the order
