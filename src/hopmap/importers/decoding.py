"""Decodes the text of a file, in whichever encoding it was saved."""


def encoding(data: bytes) -> str | None:
    """Return the encoding of text that is UTF-16 or UTF-32."""
    head = data[:64]
    if head.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "utf-32"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    for name, zeros in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if zeros and zeros.count(0) == len(zeros) and head.count(0) < len(head):
            return name
    return None


def decode(data: bytes) -> str:
    """Decode text whatever its declaration says: an editor changes the encoding, not the declaration."""
    if wide := encoding(data):
        return data.decode(wide, errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
