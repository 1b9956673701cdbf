"""Run a command on another state of the user's files, in a scratch copy, and leave the checkout as it is."""
