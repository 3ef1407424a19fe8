"""What commands are given: the app, the store and the options that they share."""
