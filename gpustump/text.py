"""The user's text, made safe to print."""


def printable(text: object) -> str:
    """The text on one line, with control characters spelled out."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
