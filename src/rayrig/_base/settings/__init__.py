"""One set of settings, for flags, Python arguments, RAYRIG_* variables and the settings file."""

from rayrig._base.settings.fields import Settings
from rayrig._base.settings.option import Option, chosen, options_of, to_flags
from rayrig._base.settings.sources import resolve, with_absolute_paths

__all__ = ["Option", "Settings", "chosen", "options_of", "resolve", "to_flags", "with_absolute_paths"]
