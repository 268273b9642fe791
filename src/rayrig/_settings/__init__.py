"""One set of settings, for flags, Python arguments, RAYRIG_* variables and the settings file."""

from rayrig._settings.fields import Settings
from rayrig._settings.option import Option, options_of, to_flags
from rayrig._settings.sources import resolve

__all__ = ["Option", "Settings", "options_of", "resolve", "to_flags"]
