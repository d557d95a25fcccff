"""The encryption of a PDF that is put together from other PDFs' pages."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from pikepdf import Encryption, Pdf, Permissions

_AES_256: Final = 6  # The revision of PDF's security handler. There is none stronger.


@dataclass(frozen=True)
class Original:
    """An input PDF, with what opened it."""

    pdf: Pdf
    needs_password: bool
    password: str  # Empty if none was given, or if that was meant for other files.


def strictest(originals: Iterable[Original]) -> Encryption | None:
    """Give an encryption that needs the password if any of them does, and forbids what any does.

    The password lifts the restrictions only if it is the owner's password of them all.
    """
    if not (locked := [one for one in originals if one.pdf.is_encrypted]):
        return None
    user = next((one.password for one in locked if one.needs_password), "")
    is_owner = all(one.password and one.pdf.owner_password_matched for one in locked)
    owner = locked[0].password if is_owner else secrets.token_urlsafe()
    allowed = Permissions(*map(all, zip(*(one.pdf.allow for one in locked), strict=True)))
    return Encryption(owner=owner, user=user, R=_AES_256, allow=allowed)
