"""One run as data: what was asked for, its stored record and log, its outcome, and what follows that outcome."""
