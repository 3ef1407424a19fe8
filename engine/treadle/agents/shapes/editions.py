"""The editions of the rules by which types are shown to a model and its replies are read.

A log says which edition asked for each reply, and that edition reads the reply for ever: in a
resume, for an approval and in `verify`. So whatever changes a generated schema, or what a reply
is read as, needs a new edition, and the earlier ones stay as they are.

1. Values must fit exactly, a union is its first member that fits, and an answer is the whole
   reply or what its one fence holds.
2. Adds `readings`, `unions`, format hints for times, and the search for an answer in `answers`.
"""

FIRST = 1
CURRENT = 2
