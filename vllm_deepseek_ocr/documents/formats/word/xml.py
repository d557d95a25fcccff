"""Word's XML, where python-docx has no call for it, or one that slows as the document grows."""

from typing import Any

from docx.oxml import OxmlElement
from docx.oxml.ns import qn


def node(tag: str, *children: Any, **attributes: object) -> Any:
    """Attributes are in the tag's own namespace."""
    prefix = tag.partition(":")[0]
    element = OxmlElement(tag, {qn(f"{prefix}:{k}"): str(v) for k, v in attributes.items()})
    element.extend(children)
    return element
