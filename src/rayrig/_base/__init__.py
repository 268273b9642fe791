"""What every other package stands on: errors, messages, settings, this host, and the types that they share."""
