"""Short texts for a chat channel."""

import re
from collections.abc import Iterable

# Code spans keep users' words from being read as markup. These characters would end the span, or still mention
# someone or make a link from within it.
_PLAIN = str.maketrans({"`": "'", "&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b"})
# Where a bare URL is broken. Other dots and colons are left alone, so that a name can be copied.
_IN_LINK = re.compile(r"(?<=:)(?=//)|(?<=mailto:)|(?<=www)(?=\.)", re.IGNORECASE)


def text(headline: str, subject: str, cluster: str, details: Iterable[str] = ()) -> str:
    """We write `headline` ourselves. The other parts may hold anyone's words, so they are escaped."""
    return "\n".join([f"{headline}: {_plain(subject)} in {_plain(cluster)}", *map(_plain, details)])


def _plain(words: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in words[:400])
    return _IN_LINK.sub("\u200b", f"`{printable.translate(_PLAIN)}`")
