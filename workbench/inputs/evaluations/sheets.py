"""The text in the cells of an .xlsx file. openpyxl takes four times as long, and a second pass for formulas."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, iterparse
from xml.parsers.expat import ParserCreate

# Excel's own limits.
_LAST_ROW, _LAST_COLUMN = 2**20, 2**14
_BLOCK_BYTES = 2**16
# How a workbook spells a character that XML cannot hold.
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


class Sheets:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        book = next(path for kind, path in self._links("").values() if kind == "officeDocument")
        links = self._links(book)
        shared = (path for kind, path in links.values() if kind == "sharedStrings")
        self._shared = [_string(each) for path in shared for each in self._elements(path, "si")]
        self.paths: dict[str, str] = {}
        for sheet in self._elements(book, "sheet"):
            kind, path = next(links[value] for name, value in sheet.items() if name.endswith("}id"))
            if kind == "worksheet":
                self.paths[sheet.attrib["name"]] = path

    def rows(self, sheet: str) -> Iterator[tuple[int, list[str]]]:
        """Each row's number, from 1, and its cells. A file leaves out the rows and cells that are empty."""
        number = 0
        for row in self._elements(self.paths[sheet], "row"):
            if (number := int(row.get("r", number + 1))) > _LAST_ROW:
                raise ValueError(f"it has a row {number:,}")
            cells: list[str] = []
            for cell in row:
                cells += [""] * (_column(cell.get("r", "")) - 1 - len(cells))
                cells.append(self._text(cell))
            yield number, cells

    def _text(self, cell: Element) -> str:
        parts, kind = {_name(part): part for part in cell}, cell.get("t")
        if "is" in parts:
            return _string(parts["is"])
        if "v" in parts and (value := parts["v"].text):
            return self._shared[int(value)] if kind == "s" else str(value == "1") if kind == "b" else _unescaped(value)
        # A formula with no saved result is a reply that begins with "=" and was taken for one.
        return _unescaped(f"={parts['f'].text or ''}") if "f" in parts else ""

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that this one refers to."""
        folder, name = posixpath.split(part)
        listed = self._elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship")
        links = [dict(link.attrib) for link in listed]
        paths = (posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/") for link in links)
        return {link["Id"]: (posixpath.basename(link["Type"]), path) for link, path in zip(links, paths, strict=True)}

    def _elements(self, path: str, name: str) -> Iterator[Element]:
        with self._archive.open(path) as file:
            _refuse_entities(file)
            for _, element in iterparse(file):
                if _name(element) == name:
                    yield element
                    element.clear()


def _refuse_entities(file: IO[bytes]) -> None:
    """An entity can unpack to any size. Only a document type, before the first element, can declare one."""

    def refuse(*_: object) -> None:
        raise ValueError("it declares a document type")

    parser, elements = ParserCreate(), []
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = lambda name, _: elements.append(name)
    while not elements and (block := file.read(_BLOCK_BYTES)):
        parser.Parse(block)
    file.seek(0)


def _name(element: Element) -> str:
    """Without its namespace, which differs in a "strict" workbook."""
    return element.tag.rpartition("}")[2]


def _column(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789"):
        if (number := number * 26 + ord(letter) - ord("A") + 1) > _LAST_COLUMN:
            raise ValueError(f"it has a cell {reference}")
    return number


def _string(element: Element) -> str:
    """Formatted text is kept in runs. `rPh` holds the reading of Japanese text, which the cell does not show."""
    shown = (each for part in element if _name(part) != "rPh" for each in part.iter())
    return _unescaped("".join(each.text or "" for each in shown if _name(each) == "t"))


def _unescaped(text: str) -> str:
    if "_x" in text or "\r" in text:
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), text).replace("\r\n", "\n")
    return text
