"""Showing text that comes from users' files."""


def printable(text: str) -> str:
    """A name must not move the cursor, or pass for a line of its own."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
