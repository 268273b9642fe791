"""Text from users' code and files, made fit to show."""


def storable(text: str) -> str:
    """Arguments and paths need not be UTF-8, and JSON must be."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """With escapes in place of what would move a terminal's cursor, recolour it or reorder a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
