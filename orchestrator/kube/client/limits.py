"""How much one pass may do. A pass holds its key's lock and a worker's thread, so the rest is left to the next."""

# Writes that are made one after another.
SERIAL_WRITES = 40
# Writes that are made side by side. A worker that dies leaves at most this many unrecorded.
PARALLEL_WRITES = 128
# Likewise, where each also takes work to prepare, such as a job to build from its template.
PREPARED_WRITES = 64
# Placeholder pods. They are small, and a full node's should all reach the scheduler in one pass.
PLACEHOLDERS = 250
# Nodes that a rollout checks. Each check takes several requests.
PREFLIGHTS = 16
