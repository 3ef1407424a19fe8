"""`treadle chat`: a conversation at a terminal or through a pipe. Start at `conversation`.

Each turn is an execution of one session, so the store holds all that a chat knows.
"""
