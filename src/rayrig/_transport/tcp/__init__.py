"""One small TCP protocol to the head agent: size-limited JSON, with no commands and no pickles."""
