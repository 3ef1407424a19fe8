"""What goes into a request and comes out of a reply, whichever API carries it."""
