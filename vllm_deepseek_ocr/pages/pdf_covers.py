"""What a PDF draws over its own text: a scan over its old OCR layer, or a note over a mistake."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pypdfium2 as pdfium
import pypdfium2.raw as raw

Rectangle = tuple[float, float, float, float]  # Left, bottom, right and top, as the PDF has them.

_MOST_OBJECTS, _MOST_COVERS = 100_000, 200
_OPAQUE_NOTES = (raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_REDACT)


@dataclass(frozen=True)
class Covers:
    order: dict[bytes, int]  # When each run of text is drawn, by its address.
    places: list[tuple[int, Rectangle]]  # When and where each cover is.


def find_covers(page: pdfium.PdfPage) -> Covers | None:
    order, places = {}, []
    objects = (raw.FPDFPage_GetObject(page.raw, i) for i in range(raw.FPDFPage_CountObjects(page)))
    drawn = islice(_flattened(objects, pdfium.PdfMatrix()), _MOST_OBJECTS)
    for time, (one, kind, matrix) in enumerate(drawn):
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            order[bytes(one)] = time
        elif kind == raw.FPDF_PAGEOBJ_IMAGE and order:
            raw.FPDFPageObj_GetBounds(one, *(edges := [ctypes.c_float() for _ in range(4)]))
            places.append((time, matrix.on_rect(*(edge.value for edge in edges))))
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page.raw, index)
        if raw.FPDFAnnot_GetSubtype(note) in _OPAQUE_NOTES:
            raw.FPDFAnnot_GetRect(note, box := raw.FS_RECTF())
            places.append((_MOST_OBJECTS, (box.left, box.bottom, box.right, box.top)))
        raw.FPDFPage_CloseAnnot(note)
    places.sort(key=lambda place: (place[1][0] - place[1][2]) * (place[1][3] - place[1][1]))
    return Covers(order, places[:_MOST_COVERS]) if places else None


def is_covered(covers: Covers, run: bytes, box: Rectangle) -> bool:
    time, x, y = covers.order.get(run, 0), (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return any(
        later > time and left < x < right and bottom < y < top
        for later, (left, bottom, right, top) in covers.places
    )


def _flattened(
    objects: Iterator[raw.FPDF_PAGEOBJECT], matrix: pdfium.PdfMatrix
) -> Iterator[tuple[raw.FPDF_PAGEOBJECT, int, pdfium.PdfMatrix]]:
    """Each object with its kind and its way to the page. pypdfium2's own walk is too slow."""
    for one in objects:
        yield one, (kind := raw.FPDFPageObj_GetType(one)), matrix
        if kind == raw.FPDF_PAGEOBJ_FORM:
            raw.FPDFPageObj_GetMatrix(one, own := raw.FS_MATRIX())
            count = raw.FPDFFormObj_CountObjects(one)
            inner = (raw.FPDFFormObj_GetObject(one, index) for index in range(count))
            yield from _flattened(inner, pdfium.PdfMatrix.from_raw(own).multiply(matrix))
