"""Word's XML, for what python-docx has no call or only a slow one."""

from typing import Any

from docx.oxml import OxmlElement
from docx.oxml.ns import qn


def node(tag: str, *children: Any, **attributes: object) -> Any:
    """Make an XML element, with its attributes in the tag's namespace."""
    prefix = tag.partition(":")[0]
    element = OxmlElement(tag, {qn(f"{prefix}:{k}"): str(v) for k, v in attributes.items()})
    element.extend(children)
    return element
