"""The ways in which editors and shells save one and the same text."""

SAVED_FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "joined files": lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(keepends=True)),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", "\t\n\t").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "Latin-1 comment": lambda text: b"# caf\xe9\n" + text.encode(),
}
